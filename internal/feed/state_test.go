package feed

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
)

func TestARestartKeepsTheStateThatItRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "table.json")
		if err := writeState(path, state{edition("a=1"), 1}); err != nil {
			t.Fatal(err)
		}
		// A folder in the way makes the next write fail before its rename, as a kill would.
		if err := os.Mkdir(path+".new", 0o700); err != nil {
			t.Fatal(err)
		}
		r := NewReceiver(ReceiverOptions{
			Logger: slog.New(slog.DiscardHandler), StateFile: path, MaxStateCopyBytes: 1, Apply: func(*Edition) error { return nil },
			Source: func() (Source, error) { return Source{}, os.ErrNotExist },
		})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go r.Run(ctx)
		synctest.Wait()
		if _, err := readState(path); err != nil {
			t.Errorf("with no operator and no change, the state is lost: %v", err)
		}
	})
}

func TestTheJournalIsReplayedAsFarAsItIsWhole(t *testing.T) {
	files := saver{path: filepath.Join(t.TempDir(), "state.json")}
	good := state{Edition: edition("large=" + strings.Repeat("x", 8000))}
	expect := func(want state) {
		t.Helper()
		if got, err := readState(files.path); err != nil || got.Digest() != want.Digest() || got.revision != want.revision {
			t.Fatalf("got revision %d, want %d: %v", got.revision, want.revision, err)
		}
	}
	var journals int
	for i := range 20 {
		earlier := good
		good = state{good.withUpdate(update{Set: document(fmt.Sprint(i, "=1")), Delete: []string{fmt.Sprint(i - 2)}}), uint64(i)}
		check(t, files.save(good))
		expect(good)
		journal, err := os.ReadFile(files.path + journalSuffix)
		if err != nil {
			continue
		}
		journals++
		check(t, os.WriteFile(files.path+journalSuffix, journal[:len(journal)-5], 0o600))
		expect(earlier)
		check(t, os.WriteFile(files.path+journalSuffix, journal, 0o600))
	}
	if journals < 10 || journals > 18 {
		t.Errorf("%d of 20 saves went to the journal; want most, but not all after the first", journals)
	}
}

func TestAStateFileOfAnotherVersionIsNotApplied(t *testing.T) {
	for format, want := range map[int]bool{version - 1: false, version: true, version + 1: false} {
		path := filepath.Join(t.TempDir(), "state.json")
		check(t, os.WriteFile(path, fmt.Appendf(nil, `{"format":%d,"revision":7,"document":{"a":1}}`, format), 0o600))
		applied := false
		NewReceiver(ReceiverOptions{
			Logger:    slog.New(slog.DiscardHandler),
			StateFile: path,
			Apply: func(*Edition) error {
				applied = true
				return nil
			},
		}).restore()
		if applied != want {
			t.Errorf("a file of format %d was applied: %t", format, applied)
		}
	}
}
