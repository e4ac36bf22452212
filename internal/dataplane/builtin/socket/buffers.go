package socket

import (
	"sync"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

// Blocks come in five size classes, from 4 KiB (class 0) to 64 KiB. Each class is twice the size of the one before.
const (
	smallestBlock = 4 << 10
	largestClass  = 4
	// MaxBuffered is the size of the largest block, and so the most unread bytes that a connection can buffer.
	MaxBuffered = smallestBlock << largestClass
	// framingBytes is extra capacity in each block, for the size line and line ending of an HTTP/1 chunk. A full block
	// that was read can then be written as a chunk from another block of the same size class.
	framingBytes = 64
)

// Block is a buffer that was taken from Buffers, and must be returned there.
type Block struct {
	Bytes []byte
	class int
}

// Buffers is a pool of blocks. It reserves their memory in a budget, except for the first 4 KiB of each block,
// which the cost of a connection already includes.
type Buffers struct {
	Budget *budget.Budget
	pools  [largestClass + 1]sync.Pool
}

// costOf returns what a block of this class takes from the budget.
func costOf(class int) int64 { return smallestBlock<<class - smallestBlock }

// classFor returns the smallest class that can store size bytes, or the largest class if none can.
func classFor(size int) int {
	class := 0
	for class < largestClass && smallestBlock<<class < size {
		class++
	}
	return class
}

// Get returns a block of at least size bytes, up to MaxBuffered. It returns nil if the budget has too little left.
func (b *Buffers) Get(size int) *Block {
	class := classFor(size)
	if class > 0 && !b.Budget.Take(costOf(class)) {
		return nil
	}
	return b.getFromPool(class)
}

// GetOrSmallest is like Get while the budget has memory to spare. Otherwise it returns a block of the smallest class.
func (b *Buffers) GetOrSmallest(size int) *Block {
	class := classFor(size)
	if class > 0 && !b.Budget.TakeSpare(costOf(class)) {
		class = 0
	}
	return b.getFromPool(class)
}

// ForceGet returns a block with capacity for size bytes, up to MaxBuffered, even if that exceeds the budget.
// It is for bytes that cannot be refused.
func (b *Buffers) ForceGet(size int) *Block {
	class := classFor(size - framingBytes)
	if class > 0 {
		b.Budget.Force(costOf(class))
	}
	return b.getFromPool(class)
}

func (b *Buffers) getFromPool(class int) *Block {
	if block, ok := b.pools[class].Get().(*Block); ok {
		return block
	}
	size := smallestBlock << class
	return &Block{Bytes: make([]byte, size, size+framingBytes), class: class}
}

// Return gives a block back to the pool, and its memory back to the budget. The block may be nil.
func (b *Buffers) Return(block *Block) {
	if block == nil {
		return
	}
	if block.class > 0 {
		b.Budget.Return(costOf(block.class))
	}
	b.pools[block.class].Put(block)
}

// NextSize chooses the size of the next read buffer, from the size of the last buffer and the count of bytes in it. A
// buffer that was filled grows, and a buffer that stayed nearly empty shrinks.
func NextSize(size, count int) int {
	switch {
	case count >= size:
		return min(4*size, MaxBuffered)
	case count < size/8:
		return max(size/2, smallestBlock)
	}
	return size
}
