// Package cache watches the Kubernetes objects that Berth reads, keeps them in memory, and hands them out as snapshots.
// The operator runs a Cache for as long as it can reach the API server. The CLI either runs one too, or calls Read to list once.
//
// The cache never changes an object that a snapshot has. So a caller can find the changed objects by comparing pointers.
//
// The package uses these terms:
//
//   - A snapshot is every cached object at one moment. A store has the cached objects of one kind.
//   - To trim an object is to remove the fields that Berth never reads.
//   - Secrets and ConfigMaps are kept on demand: the cache keeps only an object's name until another object refers to
//     it.
//   - A fetch is the request that reads such an object once a reference to it has appeared.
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
