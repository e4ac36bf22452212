package ingress

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

// The reasons of faults. docs/reference/status-reasons.md gives the remedy for each.
const (
	// The first two are the only reasons that an Ingress can have while it is not bound to a claim.
	ReasonWrongClass              = "WrongClass"
	ReasonNamespaceNotAllowed     = "NamespaceNotAllowed"
	ReasonNoRules                 = "NoRules"
	ReasonLimitExceeded           = cost.Reason
	ReasonInvalidHost             = "InvalidHost"
	ReasonInvalidPath             = "InvalidPath"
	ReasonHostRequired            = "HostRequired"
	ReasonPathConflict            = "PathConflict"
	ReasonDefaultBackendConflict  = "DefaultBackendConflict"
	ReasonInvalidBackend          = "InvalidBackend"
	ReasonUnsupportedBackend      = "UnsupportedBackend"
	ReasonServiceNotFound         = "ServiceNotFound"
	ReasonServicePortNotFound     = "ServicePortNotFound"
	ReasonSecretNotFound          = "SecretNotFound"
	ReasonInvalidCertificate      = "InvalidCertificate"
	ReasonKeyMismatch             = "KeyMismatch"
	ReasonCertificateHostMismatch = "CertificateHostMismatch"
	ReasonCertificateConflict     = "CertificateConflict"
	ReasonExternalNameNotAllowed  = "ExternalNameNotAllowed"
	ReasonNoNodePort              = "NoNodePort"
	ReasonAdminPort               = "AdminPort"
	ReasonInvalidBackendSetting   = "InvalidBackendSetting"
	ReasonInvalidAccessRule       = annotations.ReasonAccess
	ReasonInvalidAnnotation       = annotations.ReasonInvalid
	ReasonUnknownAnnotation       = annotations.ReasonUnknown
	ReasonUnsupportedAnnotation   = annotations.ReasonUnsupported
	ReasonOrphanCanary            = "OrphanCanary"
	ReasonHostConflict            = "HostConflict"
	ReasonHostNotGranted          = hosts.ReasonNotGranted
	ReasonPassthroughConflict     = "PassthroughConflict"
)

// prependSubject returns a copy of every fault, with a subject such as "listener db" put before the message.
func prependSubject(subject string, problems []*fault.Fault) []*fault.Fault {
	copies := make([]*fault.Fault, len(problems))
	for i, problem := range problems {
		copies[i] = fault.New(problem.Reason, "%s: %w", subject, problem)
		copies[i].Closes = problem.Closes
	}
	return copies
}

func closesRoute(problem *fault.Fault) bool { return problem.Closes }

// compareFaults sorts faults by claim. A claim's own faults come before those of its Ingresses,
// because the claim's condition shows only the first few.
func compareFaults(a, b fault.Fault) int {
	rank := func(f fault.Fault) int {
		if f.Object == f.Parent {
			return 0
		}
		return 1
	}
	return cmp.Or(objectref.Compare(a.Parent, b.Parent), rank(a)-rank(b), fault.Compare(a, b))
}

// ProviderFaults takes the faults for the features that a provider cannot serve, and makes the claim their parent.
// A fault that is about an Ingress is reported on that Ingress. Any other fault is reported on the claim.
func ProviderFaults(claim types.NamespacedName, refusals []fault.Fault) []fault.Fault {
	parent := objectref.To(objectref.Claim, claim)
	var faults []fault.Fault
	for _, refusal := range refusals {
		if refusal.Object.Kind != objectref.Ingress {
			refusal.Object = parent
		}
		// The object is already right, so OnObject only sets the parent.
		faults = append(faults, refusal.OnObject(refusal.Object, parent))
	}
	return faults
}
