package feed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"
)

const (
	// saveInterval keeps a busy feed from spending a small proxy's CPU on saving.
	saveInterval = time.Second
	// journalSuffix names the file of the updates since the state file was written.
	journalSuffix = ".changes"
	// journalShare is how many times larger than its journal a document is at least. Small ones thus have none.
	journalShare = 8
)

// state is a document as it is kept across a restart. It has no edition until there is one.
type state struct {
	*Edition
	revision uint64
}

// stateHead is the state file, but for its field "document".
type stateHead struct {
	Format   int    `json:"format"`
	Revision uint64 `json:"revision"`
}

func (r *Receiver) restore() {
	saved, err := readState(r.options.StateFile)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.options.Logger.Warn("ignoring the saved state; waiting for the operator", "error", err)
		}
		return
	}
	r.latest = saved
	r.apply()
}

func readState(path string) (state, error) {
	file, err := os.Open(path)
	if err != nil {
		return state{}, err
	}
	defer file.Close()
	head, document, err := readBulk[stateHead](json.NewDecoder(file), "document", &Edition{})
	if err != nil {
		return state{}, fmt.Errorf("%s: %w", path, err)
	}
	if head.Format != version {
		return state{}, fmt.Errorf("%s has format %d, not %d", path, head.Format, version)
	}
	return replay(state{new(Edition).with(update{Set: document}), head.Revision}, path+journalSuffix), nil
}

// replay stops at an update that a kill cut short, or that follows another state.
func replay(saved state, path string) state {
	journal, err := os.Open(path)
	if err != nil {
		return saved
	}
	defer journal.Close()
	for decoder := json.NewDecoder(journal); ; {
		message, err := readUpdate(decoder, saved.Edition)
		if err != nil || message.After != saved.Digest() {
			return saved
		}
		next := saved.with(message)
		if next.Digest() != message.Digest {
			return saved
		}
		saved = state{next, message.Revision}
	}
}

// keepSaving leaves the files alone while they hold the restored edition: to write a large one is to be without it for a moment.
func (r *Receiver) keepSaving(ctx context.Context, restored *Edition) {
	files := saver{path: r.options.StateFile, spare: r.options.SpareBytes}
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.unsaved:
		}
		r.mu.Lock()
		good := r.good
		r.mu.Unlock()
		if good.equal(restored) {
			continue
		}
		restored = nil
		if err := files.save(good); err != nil {
			r.options.Logger.Warn("cannot save the state; a restart would have to wait for the operator", "error", err)
		}
		pause(ctx, saveInterval)
	}
}

// saver does not sync: its files are in memory.
type saver struct {
	path  string
	spare int64
	// saved is what the two files hold together, or nil if that is not known.
	saved     *Edition
	journaled int64
}

func (s *saver) save(good state) error {
	earlier := s.saved
	s.saved = nil
	var delta update
	if earlier != nil {
		delta = good.deltaFrom(earlier)
		delta.After, delta.Digest, delta.Revision = earlier.Digest(), good.Digest(), good.revision
		s.journaled += delta.size()
	}
	var err error
	if earlier != nil && s.journaled*journalShare <= good.size {
		err = writeFile(s.path+journalSuffix, os.O_APPEND, func(to io.Writer) error { return writeUpdate(to, delta) })
	} else {
		if s.spare > 0 && good.size > s.spare {
			_ = os.Remove(s.path) // There may be none.
		}
		s.journaled, err = 0, writeState(s.path, good)
	}
	if err == nil {
		s.saved = good.Edition
	}
	return err
}

// writeState renames into place so that a kill leaves a whole file.
func writeState(path string, good state) error {
	err := writeFile(path+".new", os.O_TRUNC, func(to io.Writer) error {
		return writeBulk(to, stateHead{version, good.revision}, "document", good.Document())
	})
	if err == nil {
		err = os.Rename(path+".new", path)
	}
	if err != nil {
		return err
	}
	if err := os.Remove(path + journalSuffix); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func writeFile(path string, mode int, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|mode, 0o600)
	if err != nil {
		return err
	}
	return cmp.Or(write(file), file.Close())
}
