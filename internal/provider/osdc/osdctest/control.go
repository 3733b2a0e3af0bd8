package osdctest

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
)

// Call is one request to AWS.
type Call struct {
	// Op is AWS's name for it, such as SendMessage or GetItem, or Claim for a POST to the Function URL.
	Op, Region string
	Table      string // without the common prefix
	Message    Item   // of a SendMessage or Claim
}

// Kind is a message's type or action, or "reserve". Without a message it is "".
func (c Call) Kind() string {
	if kind := c.Message.Text("type") + c.Message.Text("action"); kind != "" || c.Message == nil {
		return kind
	}
	return "reserve"
}

// Fault is what goes wrong with a Call.
type Fault int

// The faults.
const (
	None        Fault = iota
	Throttle          // refused, to be tried again
	Deny              // refused by IAM
	LoseRequest       // the connection drops before it is handled
	LoseReply         // the connection drops after it is handled
	FailLate          // it is handled, and answered with a 500
	Duplicate         // the queue delivers it twice
	BreakClaim        // a claim fails after it has written its item
)

// SetFaults decides the fate of each later call. decide must not call the Server. Nil ends the faults.
func (s *Server) SetFaults(decide func(Call) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = decide
}

// DenyPods takes all rights from the pods' role, or gives them back. SetFaults does not reach it.
func (s *Server) DenyPods(denied bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.podsDenied = denied
}

// PodCalls counts the requests that have come from inside pods.
func (s *Server) PodCalls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.podCalls
}

// Chaos throttles, loses or duplicates about one call in four.
func Chaos(seed uint64) func(Call) Fault {
	random := rand.New(rand.NewPCG(seed, 0))
	faults := []Fault{Throttle, Throttle, LoseReply, LoseReply, FailLate, Duplicate}
	return func(Call) Fault {
		if draw := random.IntN(4 * len(faults)); draw < len(faults) {
			return faults[draw]
		}
		return None
	}
}

// PublishedPolicy denies what OSDC's minimal IAM policy does not grant.
func PublishedPolicy(call Call) Fault {
	if call.Table == "disks" || call.Table == "operations" || call.Op == "Claim" {
		return Deny
	}
	return None
}

// Calls lists the clients' requests so far of an Op or a Kind, refused ones too. "" lists all.
func (s *Server) Calls(opOrKind string) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool { return opOrKind != "" && c.Op != opOrKind && c.Kind() != opOrKind })
}

// Stage is a point at which the server can be held up.
type Stage string

// The stages.
const (
	InQueue   Stage = "in queue"  // a reserve has no item yet
	Pending   Stage = "pending"   // its item is pending
	Preparing Stage = "preparing" // its pod exists and is not active
	Claiming  Stage = "claiming"  // a claim has chosen its pod, and not yet marked it
	Cancelled Stage = "cancelled" // an active item says so, and its disk's backup has not begun
	BackingUp Stage = "backing up"
)

// Hold stops all that reaches a stage.
type Hold struct {
	// Reached is closed when something has.
	Reached <-chan struct{}
	// Release lets everything go on.
	Release func()

	reach    func()
	released chan struct{}
}

// Hold starts holding at a stage.
func (s *Server) Hold(stage Stage) *Hold {
	reached, released := make(chan struct{}), make(chan struct{})
	hold := &Hold{Reached: reached, released: released,
		reach: sync.OnceFunc(func() { close(reached) }), Release: sync.OnceFunc(func() { close(released) })}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.holds[stage] = hold
	return hold
}

func (s *Server) pass(stage Stage) bool {
	if hold := s.holds[stage]; hold != nil {
		s.mu.Unlock()
		hold.reach()
		select {
		case <-hold.released:
		case <-s.ctx.Done():
		}
		s.mu.Lock()
	}
	return s.pause(s.config.Step)
}

// Pods lists the reservation of each pod that has been handed out and still
// runs, whatever the tables say. This is what would be billed.
func (s *Server) Pods() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	var ids []string
	for _, r := range s.regions {
		for _, pod := range r.pods {
			if pod.reservation != "" {
				ids = append(ids, pod.reservation)
			}
		}
	}
	slices.Sort(ids)
	return ids
}

// Billing is Pods, and the reservations that may yet get one.
func (s *Server) Billing() []string {
	ids := s.Pods()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.regions {
		for id, it := range r.reservations {
			if !it.ended() {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Quiesce waits until no message is being handled and no snapshot is pending.
func (s *Server) Quiesce() {
	s.t.Helper()
	require.Eventually(s.t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.inFlight == 0
	}, time.Minute, 10*time.Millisecond)
}

func (s *Server) locate(id string) (*region, Item) {
	for _, r := range s.regions {
		if it := r.reservations[id]; it != nil {
			return r, it
		}
	}
	return nil, nil
}

// Item is a copy of a reservation's item, or nil.
func (s *Server) Item(id string) Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, it := s.locate(id)
	return maps.Clone(it)
}

// Put writes a reservation's attributes, making the item if need be.
func (s *Server) Put(region, id string, attributes Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.regions[region].update(id, attributes)
}

// Disk is a copy of the user's record of a disk, or nil.
func (s *Server) Disk(region, name string) Item {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.regions[region].disks[diskKey{User, name}])
}

// CopySnapshot copies a disk's oldest snapshot, tags and all, as a security scanner
// does. The server takes the copy for the newest. It is pending until complete is called.
func (s *Server) CopySnapshot(region, name string) (complete func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.regions[region]
	oldest := r.snapshots[slices.IndexFunc(r.snapshots, func(snap *snapshot) bool { return snap.disk == diskKey{User, name} })]
	copied := &snapshot{id: "snap-" + itoa(r.next()), dir: oldest.dir, disk: oldest.disk}
	r.snapshots = append(r.snapshots, copied)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		copied.completed = true
	}
}

// RefuseNewConnections takes a reservation's pod out of the tunnel's reach, and leaves it running.
func (s *Server) RefuseNewConnections(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, it := s.locate(id)
	r.pods[it.Text("pod_name")].listens = time.Now().Add(time.Hour)
}

// Send puts a message in a region's queue, as another client would.
func (s *Server) Send(region, body string) {
	var m Item
	require.NoError(s.t, json.Unmarshal([]byte(body), &m))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.invoke(func() { s.regions[region].process(m) })
}

// SetTotal sets how many GPUs of a type, by the server's name, a region's nodes have.
func (s *Server) SetTotal(region, gpuType string, gpus int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.regions[region].total[gpuType] = gpus
}

// SetCapacity sets how many of them other users do not hold.
func (s *Server) SetCapacity(region, gpuType string, gpus int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.regions[region].capacity[gpuType] = gpus
}

// Preempt takes a reservation's pod away, and leaves its item active.
func (s *Server) Preempt(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, it := s.locate(id); it != nil {
		r.deletePod(it.Text("pod_name"))
	}
}

// DropConnections cuts the SSH connections to a reservation's pod.
func (s *Server) DropConnections(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, it := s.locate(id); it != nil {
		if pod := r.pods[it.Text("pod_name")]; pod != nil && pod.machine != nil {
			pod.machine.DropConnections()
		}
	}
}

// Misroute leads one reservation's host name to another's pod, as a reused port does.
func (s *Server) Misroute(id, to string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, it := s.locate(id)
	r.hosts[it.Text("domain_name")] = r.reservations[to].Text("pod_name")
}

// ExpireKey makes AWS refuse an access key from now on.
func (s *Server) ExpireKey(accessKey string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expired[accessKey] = true
}
