package attendant

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/gpudev-go/gpudev/internal/provider"
	"github.com/gpudev-go/gpudev/internal/state"
)

// Client is what an attendant works with.
type Client interface {
	Attend(ctx context.Context) error
	Close() error
}

// Open makes the client for an order, whose recipes are made into providers and standby.
type Open func(order Order, providers, standby []provider.Handle) (Client, error)

// Only init functions touch these.
var (
	constructors = map[string]func(json.RawMessage) (provider.Handle, error){}
	open         Open
	order        *Order // nil unless this process is an attendant
)

// Register names a provider's constructor. Call it from an init function.
func Register[Config any](name string, construct func(Config) provider.Handle) {
	constructors[name] = func(settings json.RawMessage) (provider.Handle, error) {
		var config Config
		err := json.Unmarshal(settings, &config)
		return construct(config), err
	}
	serveOnceReady()
}

// Serve returns at once, unless Leave has started this process. Call it from an init function.
// The work begins when all the order's providers are registered, which may be in a later package's.
func Serve(openClient Open) {
	if len(os.Args) != 3 || os.Args[1] != roleArgument {
		return
	}
	open, order = openClient, new(Order)
	if err := json.NewDecoder(os.Stdin).Decode(order); err != nil {
		exit(err)
	}
	serveOnceReady()
}

func serveOnceReady() {
	unknown := func(recipe Recipe) bool { return constructors[recipe.Name] == nil }
	if order != nil && !slices.ContainsFunc(slices.Concat(order.Providers, order.Standby), unknown) {
		exit(serve(*order))
	}
}

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "attendant:", err)
		syscall.Exit(1)
	}
	syscall.Exit(0) // os.Exit would run the program's exit hooks
}

func construct(recipes []Recipe) (handles []provider.Handle, problems error) {
	for _, recipe := range recipes {
		handle, err := constructors[recipe.Name](recipe.Settings)
		handles, problems = append(handles, handle), errors.Join(problems, err)
	}
	return handles, problems
}

func serve(order Order) (err error) {
	closeInherited()
	providers, providersErr := construct(order.Providers)
	standby, standbyErr := construct(order.Standby)
	if err := errors.Join(providersErr, standbyErr); err != nil {
		return err
	}
	client, err := open(order, providers, standby)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	// Locked before the answer, so that the starter's next run starts no second one.
	unlock := lock(ctx, order)
	_, _ = os.Stdout.WriteString(readyWord)
	_, os.Stdout = os.Stdout.Close(), os.Stderr
	for ; unlock != nil; unlock = lock(ctx, order) {
		fmt.Fprintf(os.Stderr, "%s attendant %d is at work\n", time.Now().Format(time.DateTime), os.Getpid())
		_ = os.Remove(order.file(".wanted"))
		err = client.Attend(ctx)
		unlock()
		if _, unwanted := os.Stat(order.file(".wanted")); unwanted != nil || ctx.Err() != nil {
			break
		}
	}
	return err
}

// lock returns nil if another attendant has it. A client that only looks holds it for a moment too.
func lock(ctx context.Context, order Order) (unlock func()) {
	ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	unlock, _ = state.Lock(ctx, order.file(".lock"))
	return unlock
}
