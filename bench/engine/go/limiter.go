package main

import (
	"context"
	"math"
	"sync"
	"time"
	"unsafe"
)

const (
	shardCount = 64
	cacheLine  = 64
)

type bucket struct {
	tokens float64
	last   time.Duration
}

type guardedMap struct {
	sync.Mutex
	buckets map[string]*bucket
}

// A shard fills a cache line, so threads that hold different locks do not slow each other.
type shard struct {
	guardedMap
	_ [cacheLine - unsafe.Sizeof(guardedMap{})]byte
}

// Decision is returned by value, so a call allocates nothing.
type Decision struct {
	Allowed    bool
	Remaining  int64
	RetryAfter time.Duration
}

// Limiter is a token bucket for each key, written as a careful Go programmer would.
type Limiter struct {
	shards    *[shardCount]shard
	limit     float64
	perNano   float64
	origin    time.Time
	monotonic bool
}

// NewLimiter reads time.Now on every call, or with monotonic, time.Since, which skips the wall clock.
func NewLimiter(limit float64, window time.Duration, monotonic bool) *Limiter {
	shards := new([shardCount]shard)
	for i := range shards {
		shards[i].buckets = map[string]*bucket{}
	}
	return &Limiter{shards, limit, limit / float64(window), time.Now(), monotonic}
}

func (l *Limiter) now() time.Duration {
	if l.monotonic {
		return time.Since(l.origin)
	}
	return time.Now().Sub(l.origin)
}

func (l *Limiter) Allow(ctx context.Context, key string) (Decision, error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, err
	}
	// The clock is read outside the lock, which keeps a contended lock short.
	now := l.now()
	s := &l.shards[fnv1a(key)&(shardCount-1)]
	s.Lock()
	b := s.buckets[key]
	if b == nil {
		b = &bucket{l.limit, now}
		s.buckets[key] = b
	}
	if now > b.last {
		b.tokens = min(l.limit, b.tokens+float64(now-b.last)*l.perNano)
		b.last = now
	}
	decision := Decision{Allowed: b.tokens >= 1}
	if decision.Allowed {
		b.tokens--
		decision.Remaining = int64(b.tokens)
	} else {
		decision.RetryAfter = time.Duration(math.Ceil((1 - b.tokens) / l.perNano))
	}
	s.Unlock()
	return decision, nil
}

func fnv1a(key string) uint64 {
	hash := uint64(14695981039346656037)
	for i := 0; i < len(key); i++ {
		hash = (hash ^ uint64(key[i])) * 1099511628211
	}
	return hash
}
