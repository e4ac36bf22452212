package election

import "net/netip"

// journalSlack is how many entries a journal may have beyond two for each address, before it is compacted.
const journalSlack = 1024

// journal is a numbered log of the changes to this speaker'record records. Each member acknowledges a number, and is sent
// only the entries after that number.
type journal struct {
	// entries[i] has the number floor+i+1.
	entries []Record
	// floor is the number of the last entry that was dropped by compaction.
	floor uint64
	// latest has the number of each address'record newest entry.
	latest map[netip.Addr]uint64
}

// version returns the number of the newest entry.
func (j *journal) version() uint64 { return j.floor + uint64(len(j.entries)) }

func (j *journal) append(record Record) {
	j.entries = append(j.entries, record)
	j.latest[record.Address] = j.version()
}

// compact shrinks a journal that has grown too long. It raises the floor to the current version, and appends each
// address'record current record again. Members drop the records that they received at or below the floor, so withdrawals
// need not be kept.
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

// read returns the records that follow the number after, as many as fit in one message. It skips records that a later
// entry replaces. through is the last number that the result covers.
func (j *journal) read(after uint64) (records []Record, through uint64) {
	through = max(after, j.floor)
	for through < j.version() && len(records) < MaxRecordsPerMessage {
		record := j.entries[through-j.floor]
		through++
		if j.latest[record.Address] == through {
			records = append(records, record)
		}
	}
	return records, through
}
