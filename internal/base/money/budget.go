package money

// Budget shares one limit among trials. It is not safe for concurrent use.
type Budget struct {
	Limit Micros // 0: none
	// Each is a trial's worst case. 0 means a fair share of what is free.
	Each Micros
	// Least is the smallest share that buys any time.
	Least Micros

	committed Micros // spent, or held for trials that run
}

// Allow holds a trial's worst case back, if it fits. starters is how many
// trials could start now, this one included.
func (b *Budget) Allow(starters int) (allowance Micros, fits bool) {
	if b.Limit == 0 {
		return b.Each, true
	}
	free := b.Free()
	if allowance = b.Each; allowance == 0 {
		allowance = max(free/Micros(starters), b.Least, 1)
	}
	if allowance > free {
		return 0, false
	}
	b.committed += allowance
	return allowance, true
}

// Charge books what was spent or allowed before this budget was made.
func (b *Budget) Charge(amount Micros) { b.committed += amount }

// Settle replaces an allowance by what the trial has cost.
func (b *Budget) Settle(allowance, cost Micros) { b.committed += cost - allowance }

// Free is what is neither spent nor held.
func (b *Budget) Free() Micros { return max(b.Limit-b.committed, 0) }
