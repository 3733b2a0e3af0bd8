package main

import (
	"cmp"
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev"
)

var (
	dollarForm = regexp.MustCompile(`^(?:us\$|usd|\$)? *((?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?|\.\d+) *(?:usd|\$|dollars?)?$`)
	perHour    = regexp.MustCompile(` *(?:/|per |an ) *(?:h|hr|hour)$`)
)

// fold evens out letter case, and the spaces of pasted text.
func fold(text string) string { return strings.Join(strings.Fields(strings.ToLower(text)), " ") }

// parseDollars reads a total. It refuses a rate, which sets no total.
func parseDollars(text string) (gpudev.USD, error) {
	if perHour.MatchString(fold(text)) {
		return 0, errors.New("this limit is a total, such as 5; a price an hour goes in --max-hourly-price")
	}
	parts := dollarForm.FindStringSubmatch(fold(text))
	if parts == nil {
		return 0, errors.New("write dollars as 5, 0.50 or '$5' (in quotes, or the shell eats the $5)")
	}
	amount, err := strconv.ParseFloat(strings.ReplaceAll(parts[1], ",", ""), 64)
	return gpudev.USD(amount), err
}

func parseHourly(text string) (gpudev.USD, error) {
	return parseDollars(perHour.ReplaceAllString(fold(text), ""))
}

// limitFlag is an amount of money. It refuses 0, which the library reads as no limit.
type limitFlag gpudev.USD

func (f *limitFlag) Type() string { return "dollars" }

func (f *limitFlag) String() string {
	if *f == 0 {
		return ""
	}
	return gpudev.USD(*f).String()
}

func (f *limitFlag) Set(text string) error {
	amount, err := parseDollars(text)
	if err == nil && amount == 0 {
		err = errors.New("a limit must be above 0; leave the flag out for none")
	}
	*f = limitFlag(amount)
	return err
}

// hourlyFlag is a limit on the price of an hour.
type hourlyFlag struct{ *limitFlag }

func (f hourlyFlag) Set(text string) error {
	return f.limitFlag.Set(perHour.ReplaceAllString(fold(text), ""))
}

const (
	day             = 24 * time.Hour
	week            = 7 * day
	longestDuration = 365 * day
)

var (
	durationPart  = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) *([a-z]*)[ ,]*(?:and )?`)
	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond,
		"s":  time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
		"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
		"d": day, "day": day, "days": day,
		"w": week, "wk": week, "wks": week, "week": week, "weeks": week,
	}
	// nextUnit is the unit of a last number that has none, as in 1h30.
	nextUnit = map[time.Duration]time.Duration{week: day, day: time.Hour, time.Hour: time.Minute, time.Minute: time.Second}

	noTime        = regexp.MustCompile(`^0+ ?[smhdw]?$`)
	clockForm     = regexp.MustCompile(`^(\d+):(\d\d?):(\d\d?(?:\.\d+)?)$`)
	slurmForm     = regexp.MustCompile(`^(\d+)-(\d\d?)(?::(\d\d?)(?::(\d\d?))?)?$`)
	twoFieldsForm = regexp.MustCompile(`^(\d+):(\d\d?)$`)
)

// parseDuration takes more than time.ParseDuration: weeks, days, words, spaces, and the forms of a clock and of Slurm.
func parseDuration(text string) (time.Duration, error) {
	text = fold(text)
	if noTime.MatchString(text) {
		return 0, errors.New("a time must be above 0; write 1s for next to none, or leave it out for the default")
	}
	if twoFieldsForm.MatchString(text) {
		return 0, errors.New(twoFieldsForm.ReplaceAllString(text, "that is hours and minutes on a clock, but minutes and seconds in Slurm; write ${1}h${2}m or ${1}m${2}s"))
	}
	text = clockForm.ReplaceAllString(text, "${1}h${2}m${3}s")
	text = slurmForm.ReplaceAllString(text, "${1}d${2}h0${3}m0${4}s")
	total, ok := addUnits(text)
	if !ok {
		return 0, errors.New("write a time with its unit, such as 90m, 1.5h, 1h30m or 2d, or as 01:30:00")
	}
	if total < float64(time.Millisecond) || total > float64(longestDuration) {
		return 0, errors.New("a time must be above 0, and at most 365d")
	}
	return time.Duration(total).Round(time.Millisecond), nil
}

func addUnits(text string) (nanoseconds float64, ok bool) {
	var last time.Duration
	for text != "" {
		parts := durationPart.FindStringSubmatch(text)
		if parts == nil {
			return 0, false
		}
		text = text[len(parts[0]):]
		number, _ := strconv.ParseFloat(parts[1], 64) // too large a number is +Inf
		unit := durationUnits[parts[2]]
		if parts[2] == "" && text == "" && !strings.Contains(parts[1], ".") && number*float64(nextUnit[last]) < float64(last) {
			unit = nextUnit[last]
		}
		if unit == 0 {
			return 0, false
		}
		nanoseconds += number * float64(unit)
		last = unit
	}
	return nanoseconds, last != 0
}

type durationFlag time.Duration

func (f *durationFlag) Type() string { return "time" }

func (f *durationFlag) String() string {
	if *f == 0 {
		return ""
	}
	return formatDuration(time.Duration(*f))
}

func (f *durationFlag) Set(text string) error {
	duration, err := parseDuration(text)
	*f = durationFlag(duration)
	return err
}

// countFlag is a whole number with a least value.
type countFlag struct {
	value *int
	least int
}

func (f countFlag) Type() string { return "number" }

func (f countFlag) String() string { return strconv.Itoa(*f.value) }

func (f countFlag) Set(text string) error {
	number, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || number < f.least {
		return errors.New("write a whole number, from " + strconv.Itoa(f.least))
	}
	*f.value = number
	return nil
}

var (
	sizeForm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) *(?:([mgt])(i?)b?|gigs?|gigabytes?)?$`)
	// A card of "80 GB" has 80 GiB, which tools show as 81920 MB or MiB.
	gigabytesIn = map[string]float64{"m": 1.0 / 1024, "mi": 1.0 / 1024, "": 1, "g": 1, "gi": 1, "t": 1000, "ti": 1024}
)

// gigabytesFlag is a size, rounded up to whole gigabytes.
type gigabytesFlag struct{ value *int }

func (f gigabytesFlag) Type() string { return "GB" }

func (f gigabytesFlag) String() string { return strconv.Itoa(*f.value) }

func (f gigabytesFlag) Set(text string) error {
	if parts := sizeForm.FindStringSubmatch(fold(text)); parts != nil {
		number, _ := strconv.ParseFloat(parts[1], 64) // too large a number is +Inf
		if size := math.Ceil(number * gigabytesIn[parts[2]+parts[3]]); size >= 1 && size <= math.MaxInt32 {
			*f.value = int(size)
			return nil
		}
	}
	return errors.New("write a size above 0, such as 80, 80GB, 80Gi or 1.5TB")
}

// parseQuantity spells a size as Kubernetes does, and leaves all else for the provider to judge.
func parseQuantity(text string) (string, error) {
	parts := sizeForm.FindStringSubmatch(fold(text))
	if parts == nil || parts[0] == parts[1] {
		return text, nil
	}
	return parts[1] + strings.ToUpper(cmp.Or(parts[2], "g")) + parts[3], nil
}

func parseSwitch(text string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "1", "y", "yes", "true", "on":
		return true, nil
	case "0", "n", "no", "false", "off":
		return false, nil
	}
	return false, errors.New("write 1 or 0")
}
