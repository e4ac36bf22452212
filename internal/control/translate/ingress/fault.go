package ingress

import (
	"cmp"
	"fmt"

	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/cost"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

// The reasons of faults. docs/ingress.md gives the remedy for each.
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
	ReasonUnsupportedFeature      = "UnsupportedFeature"
	ReasonPassthroughConflict     = "PassthroughConflict"
)

// problem is a fault that is not yet addressed to anyone.
type problem struct {
	reason, message string
	closes          bool
}

// closing marks a problem as one for which traffic is refused.
func closing(p *problem) *problem {
	return &problem{reason: p.reason, message: p.message, closes: true}
}

func problemf(reason, format string, args ...any) *problem {
	return &problem{reason: reason, message: fmt.Sprintf(format, args...)}
}

// about says where the problems are, for an author who could not tell otherwise.
func about(subject string, problems []*problem) []*problem {
	placed := make([]*problem, len(problems))
	for i, p := range problems {
		placed[i] = &problem{reason: p.reason, message: subject + ": " + p.message, closes: p.closes}
	}
	return placed
}

func compareFaults(a, b Fault) int {
	return cmp.Or(
		compareNames(a.Claim, b.Claim), compareNames(a.Ingress, b.Ingress),
		cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Message, b.Message),
	)
}
