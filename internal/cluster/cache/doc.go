// Package cache watches the Kubernetes objects that Berth reads, keeps them in memory, and hands them out as snapshots.
// The operator runs a Cache for as long as it can reach the API server. The CLI either runs one too, or calls Read to list once.
//
// The cache never changes an object that a snapshot has. So a caller can find the changed objects by comparing pointers.
//
// Start with New in cache.go, which lists the watched kinds.
//
//   - store.go keeps the objects of one kind.
//   - trim.go removes the fields that Berth does not need.
//   - references.go finds the Secrets and ConfigMaps that other objects refer to.
//   - ondemand.go fetches those Secrets and ConfigMaps, and keeps only the names of the rest.
//   - snapshot.go takes snapshots, and makes them wait briefly for such fetches.
//   - gatewayapi.go watches the kinds of Gateway API, whose CRDs may be installed or removed at any time.
//   - quotas.go signals changes of ResourceQuotas apart from other changes.
package cache
