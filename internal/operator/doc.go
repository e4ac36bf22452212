// Package operator connects Berth to the Kubernetes API. The command berth-operator runs it, normally as two replicas.
// The package reads the cluster, has the packages under internal/control decide what should exist, and writes the difference.
//
// Every replica caches the cluster and serves the feed to speakers and proxies. Only the leader reconciles.
// Start with Run in operator.go, and then read publish.go and reconcile.go.
//
// Every replica runs these parts:
//
//   - credentials.go reads the feed's keys, and notices when the API server is unreachable.
//   - publish.go, view.go and endpoints.go turn each snapshot of the cluster into a view, and send route tables to the proxies.
//   - speakers.go, forwarding.go, cordons.go and speakerfeed.go make the speakers' configuration.
//   - authenticate.go checks the token of each pod that connects to the feed.
//   - relay.go and storedreports.go share the pods' reports with the other replicas.
//   - traffic.go keeps the proxies' traffic reports, and teams.go lets package inspect/team answer the teams.
//   - http.go, metrics.go, speakermetrics.go and adminport.go serve the health checks and metrics.
//
// The leader also runs these parts:
//
//   - lead.go and pacer.go decide when to reconcile, and reconcile.go lists the steps of one reconcile.
//   - writes.go and ensure.go send the writes to the API server.
//   - ledger.go, hostrecord.go and noderecords.go store the operator's records in ConfigMaps.
//   - children.go, hostnetwork.go, rollouts.go, certificates.go and orphans.go manage each load balancer's children.
//   - remotes.go hands work to F5 and Google Cloud.
//   - observe.go gathers what the pods report about a load balancer.
//   - balancers.go, claims.go, services.go, ingresses.go, gateways.go and events.go write status and events.
//   - routeevents.go writes an event when a route's traffic fails.
//
// The package uses these terms, besides those of docs/concepts/glossary.md:
//
//   - A snapshot is every cached Kubernetes object at one moment. A view is a snapshot with its plan and route tables.
//   - A topic is the name of one document on the feed, such as one load balancer's route table. An edition is one
//     encoded version of a document, and a digest is an edition's hash.
//   - A report is the state that a speaker or proxy sends back on the feed. A session is one connection to the feed.
//   - A load balancer's children are the Kubernetes objects that the operator creates for it, such as its Deployment
//     and Service. The child name is the name that plan.ChildName gives them. Every child also has that name in a
//     label.
//   - An orphan is a child that no load balancer needs any more.
//   - A pending cleanup is a remote provider that no longer serves a load balancer, and may still have objects for it.
//   - A LoadBalancer is bound while a claim or Service uses it. To recycle a LoadBalancer is to delete it after its
//     owner is gone. An Ingress is bound while a claim serves it.
//   - A stored or live object is the object as it was read. A desired or wanted object is what the operator would
//     write. In a plan.Balancer, Stored is the LoadBalancer as it was read, and Object is the desired LoadBalancer.
//   - A write is stale if it was based on an outdated object, and refused if the API server rejects its content or the
//     operator's rights. See errStale and isRefusal.
//   - A node is silent if speakers miss its heartbeats, and unreachable if the API server has lost contact with it.
//   - The report grace period is the time that pods get to reconnect after a replica starts or regains the API server.
package operator
