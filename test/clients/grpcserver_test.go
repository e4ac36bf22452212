package clients

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/berth-lb/berth/internal/routing"
)

// The service returns the value of this key in its headers and in its trailers.
const echoedKey = "mirrored-bin"

// service implements gRPC's own test service, so that no generated code is kept here.
type service struct {
	pb.UnimplementedTestServiceServer
	// canceled receives a value when a client cancels a duplex stream.
	canceled chan struct{}
}

func serveGRPC(t *testing.T, encrypted bool) (*service, routing.Backend) {
	socket := listen()
	backend := backendAt(socket)
	backend.HTTP2 = true
	var options []grpc.ServerOption
	if encrypted {
		own := newCertificate("backend.test")
		backend.TLS = &routing.BackendTLS{ServerName: "backend.test", CA: own.Chain}
		options = append(options, grpc.Creds(credentials.NewServerTLSFromCert(new(must(tls.X509KeyPair(own.Chain, own.Key))))))
	}
	s, server := &service{canceled: make(chan struct{}, 1)}, grpc.NewServer(options...)
	pb.RegisterTestServiceServer(server, s)
	go func() { _ = server.Serve(socket) }()
	t.Cleanup(server.Stop)
	return s, backend
}

func echoedMetadata(ctx context.Context) metadata.MD {
	return metadata.MD{echoedKey: metadata.ValueFromIncomingContext(ctx, echoedKey)}
}

func asked(echo *pb.EchoStatus) error {
	return status.Error(codes.Code(echo.GetCode()), echo.GetMessage())
}

// UnaryCall fails before it sends a header, which makes a reply of trailers only.
func (*service) UnaryCall(ctx context.Context, request *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	if err := grpc.SetTrailer(ctx, echoedMetadata(ctx)); err != nil {
		return nil, err
	}
	if err := asked(request.ResponseStatus); err != nil {
		return nil, err
	}
	return &pb.SimpleResponse{Payload: request.Payload}, grpc.SetHeader(ctx, echoedMetadata(ctx))
}

func (*service) StreamingOutputCall(request *pb.StreamingOutputCallRequest, stream pb.TestService_StreamingOutputCallServer) error {
	stream.SetTrailer(echoedMetadata(stream.Context()))
	for _, each := range request.ResponseParameters {
		if err := stream.Send(&pb.StreamingOutputCallResponse{Payload: &pb.Payload{Body: request.Payload.Body[:each.Size]}}); err != nil {
			return err
		}
	}
	return asked(request.ResponseStatus)
}

func (*service) StreamingInputCall(stream pb.TestService_StreamingInputCallServer) error {
	var total int32
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return stream.SendAndClose(&pb.StreamingInputCallResponse{AggregatedPayloadSize: total})
		} else if err != nil {
			return err
		}
		total += int32(len(request.Payload.Body))
	}
}

// FullDuplexCall sends its headers before any message has come.
func (s *service) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	err := stream.SendHeader(echoedMetadata(stream.Context()))
	for err == nil {
		var request *pb.StreamingOutputCallRequest
		request, err = stream.Recv()
		if err == nil {
			if failure := asked(request.ResponseStatus); failure != nil {
				return failure
			}
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: request.Payload})
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	select {
	case s.canceled <- struct{}{}:
	default:
	}
	return err
}
