package v1

// AnnotationRouteMemory, on a Namespace, is the most memory that the namespace's routes may need, such as 256Mi.
// The role edit cannot write a Namespace, so only an admin can set it.
const AnnotationRouteMemory = "berth.dev/route-memory"
