package standalone

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/berth-lb/berth/internal/base/fault"
)

// This file saves and loads the state folder's state.json. That file has the records of store.go: the load balancers,
// the ledger and the last DNS answers. With them, each claim gets the same address after a restart.

const (
	// stateFormat is the version of the state file. Raise it only for a change that an older release would misread.
	stateFormat   = 1
	stateFileName = "state.json"
	lockFileName  = "lock"
)

// stateDocument is the JSON in the state file.
type stateDocument struct {
	Format int `json:"format"`
	records
}

// stateFile keeps the records between runs. The file has no routes and no private keys.
type stateFile struct {
	path string
	lock *flock.Flock
	// onDisk is the content of the file. save compares with it, and skips a write that would change nothing.
	onDisk []byte
}

// openState creates the state folder if needed, locks it, and reads the state file. A missing file gives empty records.
func openState(folder string) (*stateFile, records, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, records{}, fmt.Errorf("cannot make the state folder: %w; name one that you may write to with --state-dir", err)
	}
	file := &stateFile{
		path: filepath.Join(folder, stateFileName),
		// The operating system releases this lock when the process dies, so a crash leaves no stale lock.
		lock: flock.New(filepath.Join(folder, lockFileName)),
	}
	locked, err := file.lock.TryLock()
	if err != nil {
		return nil, records{}, fmt.Errorf("cannot lock the state folder: %w; name one that you may write to with --state-dir", err)
	}
	if !locked {
		const remedy = "stop that process, or choose another --state-dir"
		return nil, records{}, fmt.Errorf("state folder %s is in use by another berth process; %s", folder, remedy)
	}
	data, err := os.ReadFile(file.path)
	if errors.Is(err, fs.ErrNotExist) {
		return file, records{}, nil
	}
	var stored records
	if err == nil {
		stored, err = decodeState(data)
	}
	if err != nil {
		file.close()
		return nil, records{}, fmt.Errorf("cannot use state file %s: %w", file.path, err)
	}
	file.onDisk = data
	return file, stored, nil
}

// decodeState parses the state file. It refuses a file that is damaged or has a newer format.
func decodeState(data []byte) (records, error) {
	damaged := func(cause error) (records, error) {
		const remedy = "restore it from a backup, or move it away to start afresh, which may give claims other addresses"
		return records{}, fmt.Errorf("it is damaged (%w); %s", cause, remedy)
	}
	// Read only the format first, because the other fields may have other types in a newer format.
	var header struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &header); err != nil {
		return damaged(err)
	}
	if header.Format > stateFormat {
		return records{}, fmt.Errorf("it has format %d and this release reads format %d; run the newer berth that wrote it",
			header.Format, stateFormat)
	}
	var document stateDocument
	if err := json.Unmarshal(data, &document); err != nil {
		return damaged(err)
	}
	if document.Format < 1 || document.LoadBalancers == nil {
		return damaged(errors.New("format or loadBalancers is missing"))
	}
	for name, balancer := range document.LoadBalancers {
		if balancer == nil || balancer.Name != name {
			return damaged(fmt.Errorf("the entry %q does not hold a load balancer of that name", name))
		}
	}
	return document.records, nil
}

// save writes the records to the state file, unless the file has them already.
func (f *stateFile) save(current records) error {
	data, err := json.MarshalIndent(stateDocument{stateFormat, current}, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if bytes.Equal(data, f.onDisk) {
		return nil
	}
	if err := replaceFile(f.path, data); err != nil {
		return fault.Errorf("cannot save the state: %v", err).
			WithRemedy("free some space or fix the folder's permissions (until then, no claim gets a new address)")
	}
	f.onDisk = data
	return nil
}

func (f *stateFile) close() { _ = f.lock.Unlock() }

// replaceFile writes a file atomically: after a power cut, the file has either its old content or the new data.
// The temporary file can have a fixed name, because the state folder's lock keeps other processes out.
func replaceFile(path string, data []byte) error {
	temporary, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = temporary.Write(data)
	if err := errors.Join(err, temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	if err := os.Rename(temporary.Name(), path); err != nil {
		return err
	}
	// Sync the folder to make the rename durable. Errors are ignored, because not every system can sync a folder.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_ = folder.Sync()
		_ = folder.Close()
	}
	return nil
}
