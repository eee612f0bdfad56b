package flat

import (
	"math/rand"
	"reflect"
	"strings"
	"testing"
	"testing/quick"
	"time"
)

type Leaf struct {
	Name  string
	Share float64
}

type Public struct {
	Leaf
	On     bool
	Count  int64
	Digest [4]byte
	Data   []byte
	Leaves []*Leaf
	ByName map[string]Leaf
}

type private struct {
	inner  Public
	nested map[string]struct{ hidden string }
	when   time.Time
}

func TestAnyValueSurvivesTheTrip(t *testing.T) {
	survives := func(p Public, seconds int32) bool {
		p.Name += "\xff"
		want := private{p, map[string]struct{ hidden string }{"a": {p.Name}}, time.Unix(int64(seconds), 7)}
		var got, half private
		data := Encode(&want)
		return Decode(data, &got) == nil && reflect.DeepEqual(got, want) && Decode(data[:len(data)-1], &half) != nil
	}
	if err := quick.Check(survives, &quick.Config{MaxCount: 50, Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}

func TestAnotherBuildReadsAValueUnlessItLacksAFieldThatIsSet(t *testing.T) {
	type newer struct {
		Deny       []string
		Name       string
		Remembered func()
	}
	var old Leaf
	if err := Decode(Encode(&newer{Name: "a", Remembered: func() {}}), &old); err != nil || old.Name != "a" {
		t.Errorf("got %+v, %v", old, err)
	}
	if err := Decode(Encode(&newer{Deny: []string{"b"}}), new(Leaf)); err == nil || !strings.Contains(err.Error(), "Leaf.Deny") {
		t.Errorf("a rule was dropped: %v", err)
	}
}
