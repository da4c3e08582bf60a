package main

import (
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// A contender is one row of a comparison.
type contender struct {
	name  string
	trial func() (time.Duration, error)
}

// compare prints each contender's median beside the first one's. A round that
// warms caches is not counted.
func compare(title string, rounds int, contenders ...contender) error {
	rounds = scaled(rounds)
	samples := make([][]time.Duration, len(contenders))
	for round := range rounds + 1 {
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			elapsed, err := contenders[i].trial()
			if err != nil {
				return err
			}
			if round > 0 {
				samples[i] = append(samples[i], elapsed)
			}
		}
	}

	table := newTable(fmt.Sprintf("%s (%d rounds)", title, rounds), "\tmedian\tfastest\tslowest\tratio\tdifference")
	for i, c := range contenders {
		slices.Sort(samples[i])
		median, base := samples[i][rounds/2], samples[0][rounds/2]
		fmt.Fprintf(table, "%s\t%.2f ms\t%.2f\t%.2f\t%.2fx\t%+.2f ms\n", c.name,
			ms(median), ms(samples[i][0]), ms(samples[i][rounds-1]), ms(median)/ms(base), ms(median-base))
	}
	return table.Flush()
}

func newTable(title, header string) *tabwriter.Writer {
	fmt.Printf("\n%s\n", title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, header)
	return table
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
