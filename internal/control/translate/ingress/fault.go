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

// The reasons of faults. docs/reference/ingress.md gives the remedy for each.
const (
	// ReasonNamespaceNotAllowed is the one fault of an Ingress that is not bound.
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

// about says where the problems are, for an author who could not tell otherwise.
func about(subject string, problems []*fault.Fault) []*fault.Fault {
	placed := make([]*fault.Fault, len(problems))
	for i, p := range problems {
		placed[i] = fault.New(p.Reason, "%s: %w", subject, p)
		placed[i].Closes = p.Closes
	}
	return placed
}

// compareFaults puts a claim's own faults before those of its Ingresses, since a condition has room for only the first few.
func compareFaults(a, b fault.Fault) int {
	rank := func(f fault.Fault) int {
		if f.Object == f.Parent {
			return 0
		}
		return 1
	}
	return cmp.Or(objectref.Compare(a.Parent, b.Parent), rank(a)-rank(b), fault.Compare(a, b))
}

// FaultsOf addresses a provider's refusals to the Ingresses that they are about, or else to the claim.
func FaultsOf(claim types.NamespacedName, refusals []fault.Fault) []fault.Fault {
	parent := objectref.To(objectref.Claim, claim)
	var faults []fault.Fault
	for _, refusal := range refusals {
		if refusal.Object.Kind != objectref.Ingress {
			refusal.Object = parent
		}
		faults = append(faults, refusal.On(refusal.Object, parent))
	}
	return faults
}
