package v1

// AnnotationRouteMemory, on a Namespace, is the most memory that the namespace's routes may need, such
// as 256Mi. Only an admin can set it, because the ClusterRole edit cannot write a Namespace.
const AnnotationRouteMemory = "berth.dev/route-memory"
