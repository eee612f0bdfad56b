package tree

import "io/fs"

// Op is what a step of a restore does.
type Op byte

// The operations.
const (
	OpRemove Op = 'r' // delete Old
	OpCreate Op = 'c' // put New in place of Old, if any; a file's chunks follow the step
	OpLink   Op = 'l' // as OpCreate, but as another name of Source
	OpAdjust Op = 'a' // give the existing entry the mode and time of New
)

// Step is one action of a restore. Old is what the host believes is there and
// has in the store; the guest refuses to destroy anything else.
type Step struct {
	Op Op
	Change
	Source string
}

// Append encodes the step.
func (s *Step) Append(b []byte) []byte {
	b = AppendString(AppendString(append(b, byte(s.Op)), s.Path), s.Source)
	for _, e := range []*Entry{s.Old, s.New} {
		if e == nil {
			b = append(b, 0)
		} else {
			b = AppendEntry(append(b, 1), e)
		}
	}
	return b
}

// DecodeStep is the inverse of Append.
func DecodeStep(data []byte) (Step, error) {
	d := NewDecoder(data)
	var s Step
	s.Op, s.Path, s.Source = Op(d.take(1)[0]), string(d.Bytes()), string(d.Bytes())
	for _, e := range []**Entry{&s.Old, &s.New} {
		if d.take(1)[0] != 0 {
			*e = new(Entry)
			d.Entry(*e)
		}
	}
	if s.Op == OpRemove {
		d.check(s.Old != nil)
	} else {
		d.check(s.New != nil)
	}
	if err := d.Finish(); err != nil {
		return Step{}, &fs.PathError{Op: "decode step for", Path: s.Path, Err: err}
	}
	return s, nil
}
