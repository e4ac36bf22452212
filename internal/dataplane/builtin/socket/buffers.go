package socket

import (
	"sync"

	"github.com/berth-lb/berth/internal/dataplane/builtin/budget"
)

// Blocks come in five sizes, each twice the last: 4 KiB to 64 KiB.
const (
	smallestBlock = 4 << 10
	largestClass  = 4
	// MaxBuffered is the most that a connection can hold unread.
	MaxBuffered = smallestBlock << largestClass
	// framingBytes is room beyond a block's size, so that a full one fits in another with its chunk's framing.
	framingBytes = 64
)

// Block is a borrowed buffer.
type Block struct {
	Bytes []byte
	class int
}

// Buffers lends blocks, and counts all but the smallest against a budget: that one is part of a connection's cost.
type Buffers struct {
	Budget *budget.Budget
	pools  [largestClass + 1]sync.Pool
}

func costOf(class int) int64 { return smallestBlock<<class - smallestBlock }

func classFor(size int) int {
	class := 0
	for class < largestClass && smallestBlock<<class < size {
		class++
	}
	return class
}

// Get lends a block of at least the size, up to MaxBuffered, or nil if memory is short.
func (b *Buffers) Get(size int) *Block {
	class := classFor(size)
	if class > 0 && !b.Budget.Take(costOf(class)) {
		return nil
	}
	return b.getFromPool(class)
}

// GetOrSmallest lends a block of the size if memory is plentiful, and else the smallest.
func (b *Buffers) GetOrSmallest(size int) *Block {
	class := classFor(size)
	if class > 0 && !b.Budget.TakeSpare(costOf(class)) {
		class = 0
	}
	return b.getFromPool(class)
}

// ForceGet lends a block of at least the size, up to MaxBuffered, for bytes that cannot be refused.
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

// Return takes a block back. Nil is no block.
func (b *Buffers) Return(block *Block) {
	if block == nil {
		return
	}
	if block.class > 0 {
		b.Budget.Return(costOf(block.class))
	}
	b.pools[block.class].Put(block)
}

// NextSize is the size of block to read into next, after a read of count bytes into one of this size.
func NextSize(size, count int) int {
	switch {
	case count >= size:
		return min(4*size, MaxBuffered)
	case count < size/8:
		return max(size/2, smallestBlock)
	}
	return size
}
