package election

import "net/netip"

// A record is what this speaker says about one address. A member is another speaker that exchanges heartbeats with this
// one. Heartbeats carry only the changed records, which the journal keeps track of.

// journalSlack is how many entries a journal may have beyond two for each address, before it is compacted.
const journalSlack = 1024

// journal is a numbered log of the changes to this speaker's records. Each member acknowledges a number, and is sent
// only the entries after that number.
type journal struct {
	// entries[i] has the number floor+i+1.
	entries []Record
	// floor is the number of the last entry that was dropped by compaction.
	floor uint64
	// latest has the number of each address's newest entry.
	latest map[netip.Addr]uint64
}

// version returns the number of the newest entry.
func (j *journal) version() uint64 { return j.floor + uint64(len(j.entries)) }

func (j *journal) append(record Record) {
	j.entries = append(j.entries, record)
	j.latest[record.Address] = j.version()
}

// compact shrinks a journal that has grown too long. It raises the floor to the current version, and appends each
// address's current record again. Members drop the records that they received at or below the floor, so the entries
// that withdraw an address need not be kept.
func (j *journal) compact(addresses int) {
	if len(j.entries) <= 2*addresses+journalSlack {
		return
	}
	old := *j
	*j = journal{floor: old.version(), latest: map[netip.Addr]uint64{}}
	for i, record := range old.entries {
		if old.latest[record.Address] == old.floor+uint64(i)+1 && !record.Withdrawn {
			j.append(record)
		}
	}
}

// read returns the records whose numbers are above lastSent, as many as fit in one message. It skips records that a
// later entry replaces. The second result is the last number that the records cover.
func (j *journal) read(lastSent uint64) (records []Record, through uint64) {
	through = max(lastSent, j.floor)
	for through < j.version() && len(records) < MaxRecordsPerMessage {
		record := j.entries[through-j.floor]
		through++
		if j.latest[record.Address] == through {
			records = append(records, record)
		}
	}
	return records, through
}
