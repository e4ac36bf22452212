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

// A receiver saves its document in two files, so that a restarted pod can serve without the operator. The state file
// has a whole document. The journal has the updates since the state file was written.

const (
	// saveInterval is the shortest time between saves, so that frequent updates do not use up a small proxy's CPU.
	saveInterval = time.Second
	// journalSuffix is added to the state file's path to name the journal.
	journalSuffix = ".changes"
	// minDocumentToJournalRatio limits the journal to an eighth of the document's size. When the journal would grow
	// beyond that, the state file is written again instead. So a small document never has a journal.
	minDocumentToJournalRatio = 8
)

// state is a document and its revision, which says how recent the operator's view of the cluster was.
type state struct {
	// Edition is nil until a document has been received or restored.
	*Edition
	revision uint64
}

// stateHeader has all fields of the state file except "document", which is streamed.
type stateHeader struct {
	Format   int    `json:"format"`
	Revision uint64 `json:"revision"`
}

// restore applies the saved document, if there is one that can be read.
func (r *Receiver) restore() {
	saved, err := readState(r.options.StateFile)
	if err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			r.options.Logger.Warn("ignoring the saved state; waiting for the operator", "error", err)
		}
		return
	}
	r.latest = saved
	r.applyLatest()
}

// readState reads the state file, and applies its journal.
func readState(path string) (state, error) {
	file, err := os.Open(path)
	if err != nil {
		return state{}, err
	}
	defer file.Close()
	head, document, err := readStreamed[stateHeader](json.NewDecoder(file), "document", &Edition{})
	if err != nil {
		return state{}, fmt.Errorf("%s: %w", path, err)
	}
	if head.Format != version {
		return state{}, fmt.Errorf("%s has format %d, but this release reads only format %d", path, head.Format, version)
	}
	saved := state{Edition: new(Edition).withUpdate(update{Set: document}), revision: head.Revision}
	return replayJournal(saved, path+journalSuffix), nil
}

// replayJournal applies the journal's updates to the saved state. It stops at the first update that is incomplete, as
// after a kill, or that was written for a different document.
func replayJournal(saved state, path string) state {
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
		next := saved.withUpdate(message)
		if next.Digest() != message.Digest {
			return saved
		}
		saved = state{next, message.Revision}
	}
}

// runSaver saves each newly applied document until the context ends. It does not save the document that was just
// restored from the files, because saving a large document removes the state file for a moment.
func (r *Receiver) runSaver(ctx context.Context, restored *Edition) {
	files := saver{path: r.options.StateFile, maxCopyBytes: r.options.MaxStateCopyBytes}
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.stateChanged:
		}
		r.mu.Lock()
		good := r.lastGood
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

// saver writes the state file and the journal. It never calls fsync, because the files are on tmpfs.
type saver struct {
	path string
	// maxCopyBytes is the size of the largest state file that fits in memory twice, or zero for no limit. A larger file
	// is removed before its replacement is written.
	maxCopyBytes int64
	// saved is the document that the two files contain together. It is nil before the first save and after a failed
	// one.
	saved        *Edition
	journalBytes int64
}

// save appends the changes to the journal if they fit there. Otherwise it writes a new state file.
func (s *saver) save(good state) error {
	earlier := s.saved
	s.saved = nil
	var changes update
	if earlier != nil {
		changes = good.updateFrom(earlier)
		changes.After = earlier.Digest()
		changes.Digest = good.Digest()
		changes.Revision = good.revision
		s.journalBytes += changes.estimatedBytes()
	}
	var err error
	if earlier != nil && s.journalBytes*minDocumentToJournalRatio <= good.size {
		err = writeFile(s.path+journalSuffix, os.O_APPEND, func(to io.Writer) error { return writeUpdate(to, changes) })
	} else {
		if s.maxCopyBytes > 0 && good.size > s.maxCopyBytes {
			_ = os.Remove(s.path) // The file may not exist yet.
		}
		err = writeState(s.path, good)
		s.journalBytes = 0
	}
	if err == nil {
		s.saved = good.Edition
	}
	return err
}

// writeState replaces the state file and removes the journal. It writes a temporary file and renames it, so a kill
// cannot leave a partial state file.
func writeState(path string, good state) error {
	err := writeFile(path+".new", os.O_TRUNC, func(to io.Writer) error {
		return writeStreamed(to, stateHeader{version, good.revision}, "document", good.Document())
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
