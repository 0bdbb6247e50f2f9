package topology

import (
	"math"
	"slices"
)

// cost ranks a choice by several aims. An earlier aim outweighs any amount of a later one.
type cost [aims]int64

const (
	byBalance = iota
	byUse
	byDistance
	bySocket
	byDoubt
	byDepth
	bySpread
	byOrder
	aims
)

func (c cost) plus(d cost) cost {
	for i := range c {
		c[i] += d[i]
	}
	return c
}

func (c cost) minus(d cost) cost {
	for i := range c {
		c[i] -= d[i]
	}
	return c
}

func (c cost) less(d cost) bool { return slices.Compare(c[:], d[:]) < 0 }

// assign gives each row a column of its own at the least total cost. There must be no more rows than columns.
//
// This is the Hungarian method in its shortest-path form: rows are added one at a time, each along the cheapest chain
// of displacements. The potentials keep all reduced costs non-negative, so that the search is Dijkstra's.
func assign(rows, columns int, costOf func(row, column int) cost) []int {
	const free = -1
	infinite := cost{math.MaxInt64 / 2}
	start := columns // A column of no cost, where the new row waits.
	rowPotential, columnPotential := make([]cost, rows), make([]cost, columns+1)
	rowAt := slices.Repeat([]int{free}, columns+1)
	previous := make([]int, columns)
	for newRow := range rows {
		rowAt[start] = newRow
		slack, reached := slices.Repeat([]cost{infinite}, columns+1), make([]bool, columns+1)
		at := start
		for rowAt[at] != free {
			reached[at] = true
			row, step, next := rowAt[at], infinite, 0
			for column := range columns {
				if reached[column] {
					continue
				}
				if c := costOf(row, column).minus(rowPotential[row]).minus(columnPotential[column]); c.less(slack[column]) {
					slack[column], previous[column] = c, at
				}
				if slack[column].less(step) {
					step, next = slack[column], column
				}
			}
			for column := range columns + 1 {
				if reached[column] {
					rowPotential[rowAt[column]] = rowPotential[rowAt[column]].plus(step)
					columnPotential[column] = columnPotential[column].minus(step)
				} else {
					slack[column] = slack[column].minus(step)
				}
			}
			at = next
		}
		for ; at != start; at = previous[at] {
			rowAt[at] = rowAt[previous[at]]
		}
	}
	result := make([]int, rows)
	for column, row := range rowAt[:columns] {
		if row != free {
			result[row] = column
		}
	}
	return result
}
