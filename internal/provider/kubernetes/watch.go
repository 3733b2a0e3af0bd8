package kubernetes

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/provider"
)

type watchFunc func(context.Context, metav1.ListOptions) (watch.Interface, error)

// follow keeps a watch open until ctx ends. Each time that it tries to open
// one it also calls seen with a zero event, as something may have been missed.
func follow(ctx context.Context, open watchFunc, options metav1.ListOptions, seen func(watch.Event)) {
	const shortest, longest = 250 * time.Millisecond, 4 * time.Second
	for pause := shortest; ; pause = min(2*pause, longest) {
		opened := time.Now()
		watcher, err := open(ctx, options)
		if ctx.Err() == nil {
			seen(watch.Event{})
		}
		if err == nil {
			for event := range watcher.ResultChan() { // closed when ctx ends
				if event.Type == watch.Error {
					break
				}
				seen(event)
			}
			watcher.Stop()
		}
		if time.Since(opened) > longest {
			pause = shortest
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// until calls done now and after each change, until it says true or fails, or ctx ends.
func until(ctx context.Context, open watchFunc, options metav1.ListOptions, done func() (bool, error)) error {
	ctx, stop := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop()
	changed := make(chan struct{}, 1)
	watching.Go(func() {
		follow(ctx, open, options, func(watch.Event) {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
	})
	for {
		if finished, err := done(); finished || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		case <-time.After(15 * time.Second): // for a read that failed, or a limit of time
		}
	}
}

func awaitGone[T metav1.Object](ctx context.Context, kind string, get func(context.Context, string, metav1.GetOptions) (T, error),
	open watchFunc, object T, timeout time.Duration,
) error {
	bounded, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	err := until(bounded, open, named(object.GetName()), func() (bool, error) {
		current, err := get(bounded, object.GetName(), metav1.GetOptions{})
		return apierrors.IsNotFound(err) || err == nil && current.GetUID() != object.GetUID(), nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return errs.Errorf("%w: %s %s is still being deleted", errs.ErrUnconfirmed, kind, object.GetName())
	}
	return err
}

func (d *driver) Watch(ctx context.Context, ref provider.Ref, changed func()) {
	c, err := d.clusterOf(ref)
	if err != nil {
		return
	}
	end, done := d.expectEnd(ref.ID)
	defer done()
	booting, booted := context.WithCancel(ctx)
	var steps sync.WaitGroup
	var once sync.Once
	defer steps.Wait()
	defer booted()
	follow(ctx, c.pods.Watch, podOf(ref), func(event watch.Event) {
		defer changed()
		pod, isPod := event.Object.(*corev1.Pod)
		if !isPod {
			return
		}
		if event.Type == watch.Deleted && pod.DeletionTimestamp == nil {
			pod.DeletionTimestamp = new(metav1.Now())
		}
		switch machine := c.machine(pod); {
		case machine.Status.Ended():
			end.hear(machine)
		case pod.Status.Phase != corev1.PodPending:
			booted()
		case pod.Spec.NodeName != "":
			once.Do(func() { steps.Go(func() { c.followSteps(booting, pod, changed) }) })
		}
	})
}

func eventsOf(pod *corev1.Pod) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)}
}

// isStep picks the events that explain a slow start, which the pod's status does not.
func isStep(event *corev1.Event) bool {
	switch event.Reason {
	case "Pulling", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox":
		return true
	}
	return false
}

func (c *cluster) followSteps(ctx context.Context, pod *corev1.Pod, changed func()) {
	follow(ctx, c.events.Watch, eventsOf(pod), func(seen watch.Event) {
		if event, isEvent := seen.Object.(*corev1.Event); isEvent && isStep(event) {
			changed()
		}
	})
}

// latestStep gives "" where there is none, or events may not be read.
func (c *cluster) latestStep(ctx context.Context, pod *corev1.Pod) string {
	events, err := c.events.List(ctx, eventsOf(pod))
	if err != nil {
		return ""
	}
	var latest corev1.Event
	for _, event := range events.Items {
		if isStep(&event) && !event.LastTimestamp.Before(&latest.LastTimestamp) {
			latest = event
		}
	}
	return latest.Message
}
