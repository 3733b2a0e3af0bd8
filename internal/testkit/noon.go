package testkit

import "time"

// Noon is a zone in which it is about midday, so that no day's or month's limit resets during a test.
func Noon() *time.Location { return time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600) }
