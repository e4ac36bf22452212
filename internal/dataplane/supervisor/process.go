package supervisor

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"
)

// Process is a program with its children.
type Process struct {
	command *exec.Cmd
	done    chan struct{}
}

// StartProcess starts a command with the sockets as descriptors 3 and up. When the program exits, its children are killed.
func StartProcess(command *exec.Cmd, sockets []Socket) (*Process, error) {
	for _, socket := range sockets {
		command.ExtraFiles = append(command.ExtraFiles, socket.File)
	}
	// WaitDelay is needed because orphaned children keep the program's output open.
	command.SysProcAttr = ownGroup()
	command.WaitDelay = 100 * time.Millisecond
	p := &Process{command, make(chan struct{})}
	started := make(chan error)
	go func() { // This goroutine ends by closing p.done.
		// Linux sends Pdeathsig when the thread that forked exits, so that thread must live as long as the program.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.done)
		err := command.Start()
		started <- err
		if err == nil {
			_ = command.Wait() // The program's log has the reason for its exit.
			killGroup(command.Process.Pid)
		}
	}()
	return p, <-started
}

// Done is closed when the program has exited, and its output has been read.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal signals the program, and not its children.
func (p *Process) Signal(signal os.Signal) error { return p.command.Process.Signal(signal) }

// SignalChild signals one of the program's children. It does nothing if that ID has passed to another process.
func (p *Process) SignalChild(pid int, signal syscall.Signal) {
	signalInGroup(p.command.Process.Pid, pid, signal)
}

// Kill ends the program, and with that its children.
func (p *Process) Kill() { _ = p.command.Process.Kill() } // It fails only if the program has gone.

// Stop sends the program's signal for a graceful stop, and kills it when ctx ends.
func (p *Process) Stop(ctx context.Context, graceful os.Signal) {
	_ = p.Signal(graceful) // It fails only if the program has gone.
	select {
	case <-p.done:
	case <-ctx.Done():
		p.Kill()
		<-p.done
	}
}

// LineWriter splits a program's output into lines, and calls Each for every line. Each must not keep the slice.
type LineWriter struct {
	Each    func(line []byte)
	partial []byte
}

func (w *LineWriter) Write(text []byte) (int, error) {
	for line := range bytes.Lines(text) {
		w.partial = append(w.partial, line...)
		if line[len(line)-1] == '\n' {
			w.Each(w.partial)
			w.partial = w.partial[:0]
		}
	}
	return len(text), nil
}
