package supervisor

import (
	"bytes"
	"os"
	"sync"
	"time"
)

const (
	// pipeSize is the room that a LogPipe asks the kernel for. It holds several hundred of Traefik's lines.
	pipeSize = 256 << 10
	// readPause is how long a LogPipe lets lines collect. Waking up for each line would cost more than handling it.
	readPause = 5 * time.Millisecond
	// endMark tells the reader to stop. The engines' log formats never have this byte.
	endMark = "\x00"
)

// LogPipe is a named pipe that an engine opens as a log file. Nothing is stored, so the log cannot fill a disk.
type LogPipe struct {
	file    *os.File
	reading sync.WaitGroup
}

// OpenLogPipe makes a named pipe, and calls each for every line that is written to it. each must not keep the slice.
// While each waits, the pipe fills, and then the engine waits too.
func OpenLogPipe(path string, each func(line []byte)) (*LogPipe, error) {
	if err := MakePipe(path); err != nil {
		return nil, err
	}
	file, err := openPipe(path)
	if err != nil {
		return nil, err
	}
	p := &LogPipe{file: file}
	p.reading.Go(func() { p.read(each) })
	return p, nil
}

func (p *LogPipe) read(each func(line []byte)) {
	lines := &LineWriter{Each: each}
	for buffer := make([]byte, 32<<10); ; {
		n, err := p.file.Read(buffer)
		// A line that a killed engine left unfinished has no newline, so it is dropped.
		text, _, isLast := bytes.Cut(buffer[:n], []byte(endMark))
		_, _ = lines.Write(text) // It never fails.
		if isLast || err != nil {
			return
		}
		if n < len(buffer) {
			time.Sleep(readPause)
		}
	}
}

// Close handles the remaining lines, and closes the pipe. Call it when the engine has exited. A second call does nothing.
func (p *LogPipe) Close() {
	_, _ = p.file.WriteString(endMark) // It fails only if the pipe is already closed.
	p.reading.Wait()
	_ = p.file.Close()
}
