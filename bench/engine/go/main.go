// The Go baseline, as a probe: it prints a line when it is ready, and answers each line of input with a round's figures.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const batch = 1024

type job struct {
	Limit     float64
	Window    int64
	KeyCount  int
	Shuffled  bool
	Threads   int
	Monotonic bool
	RoundMs   int64
}

func main() {
	var j job
	if err := json.Unmarshal([]byte(os.Args[1]), &j); err != nil {
		log.Fatal(err)
	}
	verify(j)
	limiter := NewLimiter(j.Limit, time.Duration(j.Window)*time.Millisecond, j.Monotonic)
	keys := make([]string, j.KeyCount)
	for i := range keys {
		keys[i] = fmt.Sprintf("user:%d", i)
	}
	decide(limiter, keys)
	orders := make([][]string, j.Threads)
	for thread := range orders {
		orders[thread] = order(keys, j.Shuffled, thread)
	}
	length := time.Duration(j.RoundMs) * time.Millisecond
	round(limiter, orders, length)

	fmt.Println("{}")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		perSecond := round(limiter, orders, length)
		fmt.Printf("{\"perSecond\":%f,\"ns\":%f}\n", perSecond, float64(j.Threads)*1e9/perSecond)
	}
}

func verify(j job) {
	limiter := NewLimiter(5, time.Hour, j.Monotonic)
	if decide(limiter, []string{"a", "a", "a", "a", "a", "a", "a", "b"}) != 6 {
		log.Fatal("A limit of 5 was not enforced for each key.")
	}
}

// order gives one thread's keys, repeated to fill a batch.
func order(keys []string, shuffled bool, thread int) []string {
	own := append([]string{}, keys...)
	if shuffled {
		rand.New(rand.NewSource(int64(thread))).Shuffle(len(own), func(a, b int) { own[a], own[b] = own[b], own[a] })
	}
	for len(own) < batch {
		own = append(own, own...)
	}
	return own
}

func decide(limiter *Limiter, keys []string) (allowed int) {
	ctx := context.Background()
	for _, key := range keys {
		if decision, err := limiter.Allow(ctx, key); err == nil && decision.Allowed {
			allowed++
		}
	}
	return allowed
}

// round returns the calls a second of all threads together.
func round(limiter *Limiter, orders [][]string, length time.Duration) float64 {
	var calls atomic.Int64
	var done sync.WaitGroup
	start := time.Now()
	for _, keys := range orders {
		done.Add(1)
		go func(keys []string) {
			defer done.Done()
			made := 0
			for time.Since(start) < length {
				if decide(limiter, keys) != len(keys) {
					log.Fatal("Every call should be allowed.")
				}
				made += len(keys)
			}
			calls.Add(int64(made))
		}(keys)
	}
	done.Wait()
	return float64(calls.Load()) / time.Since(start).Seconds()
}
