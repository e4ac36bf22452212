package clients

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/berth-lb/berth/internal/routing"
)

const (
	echoedValue = "\x00binary\xff"
	failureText = "no such order: 100% gone, ü"
)

func dialGRPC(t *testing.T, address string, security credentials.TransportCredentials, options ...grpc.DialOption) pb.TestServiceClient {
	options = append(options, grpc.WithTransportCredentials(security), grpc.WithAuthority(host), grpc.WithNoProxy(), grpc.WithDisableRetry())
	conn := must(grpc.NewClient("passthrough:///"+address, options...))
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewTestServiceClient(conn)
}

// call is a client that reaches a service through the proxy.
type call struct {
	pb.TestServiceClient
	service *service
}

func TestGRPC(t *testing.T) {
	for _, front := range []string{"h2c", "TLS"} {
		for _, back := range []string{"h2c", "TLS"} {
			t.Run(front+" to "+back, func(t *testing.T) {
				certificate := newCertificate(host)
				served, backend := serveGRPC(t, back == "TLS")
				r := newRig(t, tableTo(backend, certificate))
				address, security := r.plain, insecure.NewCredentials()
				if front == "TLS" {
					address, security = r.secure, credentials.NewTLS(trusting(certificate))
				}
				c := call{dialGRPC(t, address, security), served}
				t.Run("unary", c.unary)
				t.Run("error in trailers only", c.unaryError)
				t.Run("server stream that ends in an error", c.serverStream)
				t.Run("client stream", c.clientStream)
				t.Run("duplex", c.duplex)
				t.Run("error while the client still sends", c.duplexError)
				t.Run("cancellation", c.cancellation)
			})
		}
	}
}

func TestGRPCClientsUnderstandTheProxysOwnAnswers(t *testing.T) {
	table := tableTo(routing.Backend{}, newCertificate(host))
	table.Routes["app"] = routeTo(pb.TestService_EmptyCall_FullMethodName, "app")
	client := dialGRPC(t, newRig(t, table).plain, insecure.NewCredentials())
	if _, err := client.UnaryCall(timeoutContext(t), &pb.SimpleRequest{}); status.Code(err) != codes.Unimplemented {
		t.Errorf("with no route: got %v, want Unimplemented", err)
	}
	if _, err := client.EmptyCall(timeoutContext(t), &pb.Empty{}); status.Code(err) != codes.Unavailable {
		t.Errorf("with no endpoint: got %v, want Unavailable", err)
	}
}

func marked(t *testing.T) context.Context {
	return metadata.AppendToOutgoingContext(timeoutContext(t), echoedKey, echoedValue)
}

func requireMark(t *testing.T, where string, got metadata.MD) {
	t.Helper()
	if !slices.Equal(got[echoedKey], []string{echoedValue}) {
		t.Errorf("the %s are %q", where, got)
	}
}

func failure() *pb.EchoStatus {
	return &pb.EchoStatus{Code: int32(codes.NotFound), Message: failureText}
}

func requireFailure(t *testing.T, err error) {
	t.Helper()
	if got := status.Convert(err); got.Code() != codes.NotFound || got.Message() != failureText {
		t.Errorf("got %v, want the backend's own status", err)
	}
}

// The body is larger than the first flow-control windows.
func (c call) unary(t *testing.T) {
	var header, trailer metadata.MD
	body := noise(3 << 20)
	reply, err := c.UnaryCall(marked(t), &pb.SimpleRequest{Payload: &pb.Payload{Body: body}}, grpc.Header(&header), grpc.Trailer(&trailer))
	check(t, err)
	if !bytes.Equal(reply.Payload.Body, body) {
		t.Error("the body changed")
	}
	requireMark(t, "headers", header)
	requireMark(t, "trailers", trailer)
}

func (c call) unaryError(t *testing.T) {
	var trailer metadata.MD
	_, err := c.UnaryCall(marked(t), &pb.SimpleRequest{ResponseStatus: failure()}, grpc.Trailer(&trailer))
	requireFailure(t, err)
	requireMark(t, "trailers", trailer)
}

func (c call) serverStream(t *testing.T) {
	body, sizes := noise(300_000), []*pb.ResponseParameters{{Size: 1}, {Size: 300_000}, {Size: 0}, {Size: 16_384}}
	stream, err := c.StreamingOutputCall(marked(t), &pb.StreamingOutputCallRequest{
		Payload:            &pb.Payload{Body: body},
		ResponseParameters: sizes,
		ResponseStatus:     failure(),
	})
	check(t, err)
	for _, each := range sizes {
		reply, err := stream.Recv()
		check(t, err)
		if !bytes.Equal(reply.Payload.GetBody(), body[:each.Size]) {
			t.Errorf("the message of %d bytes changed", each.Size)
		}
	}
	_, err = stream.Recv()
	requireFailure(t, err)
	requireMark(t, "trailers", stream.Trailer())
}

func (c call) clientStream(t *testing.T) {
	stream, err := c.StreamingInputCall(timeoutContext(t))
	check(t, err)
	for range 100 {
		check(t, stream.Send(&pb.StreamingInputCallRequest{Payload: &pb.Payload{Body: noise(30_000)}}))
	}
	reply, err := stream.CloseAndRecv()
	check(t, err)
	if reply.AggregatedPayloadSize != 3_000_000 {
		t.Errorf("the backend got %d bytes", reply.AggregatedPayloadSize)
	}
}

// exchange waits for the echo before it returns, so a proxy that holds a message back hangs it.
func exchange(stream pb.TestService_FullDuplexCallClient, body []byte) error {
	// Send says only that the stream has ended. Recv says why.
	if err := stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: body}}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	reply, err := stream.Recv()
	if err == nil && !bytes.Equal(reply.Payload.Body, body) {
		return errors.New("the message changed")
	}
	return err
}

func (c call) duplex(t *testing.T) {
	stream, err := c.FullDuplexCall(marked(t))
	check(t, err)
	header, err := stream.Header()
	check(t, err)
	requireMark(t, "headers", header)
	for _, size := range []int{1, 100_000, 7} {
		check(t, exchange(stream, noise(size)))
	}
	check(t, stream.CloseSend())
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}

func (c call) duplexError(t *testing.T) {
	stream, err := c.FullDuplexCall(timeoutContext(t))
	check(t, err)
	check(t, exchange(stream, noise(1)))
	check(t, stream.Send(&pb.StreamingOutputCallRequest{ResponseStatus: failure()}))
	_, err = stream.Recv()
	requireFailure(t, err)
}

// The call has no deadline, which would reach the backend by itself.
func (c call) cancellation(t *testing.T) {
	overdue := timeoutContext(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer context.AfterFunc(overdue, cancel)()
	stream, err := c.FullDuplexCall(ctx)
	check(t, err)
	check(t, exchange(stream, noise(1)))
	cancel()
	select {
	case <-c.service.canceled:
	case <-overdue.Done():
		t.Error("the backend never learnt that the client gave up")
	}
}
