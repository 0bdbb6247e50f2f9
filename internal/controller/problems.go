package controller

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// problemsOf sums up a policy's conditions for kubectl's table, whose columns can show only one each. It names those
// that should be true by their reason, and warnings, which are there only while they are true, by their type.
func problemsOf(conditions []metav1.Condition) string {
	var problems []string
	for _, c := range conditions {
		switch {
		case c.Type == addressesCondition: // It has a column of its own.
		case c.Type != "Valid" && c.Type != "Applied":
			problems = append(problems, c.Type)
		case c.Status != metav1.ConditionTrue && !slices.Contains(problems, c.Reason):
			problems = append(problems, c.Reason)
		}
	}
	return strings.Join(problems, ",")
}
