package gateway

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Reading is Berth's classes and Gateways with their listeners.
type Reading struct {
	// Requests are oldest first.
	Requests []Request
}

// Read finds the Gateways that are Berth's, and what each asks for.
func Read(Source) *Reading { return &Reading{} }

// Translate attaches routes to listeners and builds the tables.
func Translate(Input) Result { return Result{} }

// Report gives the statuses to write, sorted. Other controllers' entries stay, and Berth's go from what is no longer its own.
func (Result) Report(map[types.NamespacedName]Standing, time.Time) []Update { return nil }
