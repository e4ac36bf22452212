package probe

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The API server reports a failure of its proxy only as text, with no reason or type. This file is the one place that reads that text.

// reached tells the API server's own failures from whatever the other side answered.
func reached(err error) error {
	const unreachable, notDialled = "error trying to reach service", "error dialing backend"
	status, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case !answered:
		return err
	case strings.Contains(status.ErrStatus.Message, unreachable), strings.Contains(status.ErrStatus.Message, notDialled):
		return errors.New(strings.TrimPrefix(status.ErrStatus.Message, unreachable+": "))
	case apierrors.IsUnexpectedServerError(err):
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotTried, err)
}

// wasTurnedAway says that the pod refused the connection or hung up. A mesh's sidecar takes every port, and then hangs up.
func wasTurnedAway(err error) bool {
	signs := []string{"connection refused", "connection reset", "EOF"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(err.Error(), sign) })
}
