// Package test holds the chart's integration tests.
package test
