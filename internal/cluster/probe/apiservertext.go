package probe

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// When the API server cannot reach a pod or node, it reports that only as text, with no reason or type.
// This file is the only place that parses that text.

// networkError turns the error of a proxied request into an error about the network path from the API server to the target.
// It returns nil if the target answered, even with an error status.
// If the API server itself refused the request, the result wraps ErrNotTried.
func networkError(err error) error {
	const (
		unreachable = "error trying to reach service"
		notDialled  = "error dialing backend"
	)
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	// The error is not an answer from the API server. It may be the timeout of send, for example.
	case !answered:
		return err
	case strings.Contains(status.ErrStatus.Message, unreachable), strings.Contains(status.ErrStatus.Message, notDialled):
		return errors.New(strings.TrimPrefix(status.ErrStatus.Message, unreachable+": "))
	case apierrors.IsUnexpectedServerError(err): // The body is not a Kubernetes Status, so the answer came from the target.
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotTried, err)
}

// wasRefusedOrClosed reports whether the pod refused the connection or closed it.
// A service mesh's sidecar accepts connections on every port, and then closes them.
func wasRefusedOrClosed(err error) bool {
	signs := []string{"connection refused", "connection reset", "EOF"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(err.Error(), sign) })
}
