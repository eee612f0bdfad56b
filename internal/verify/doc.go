// Package verify decides what is done about a check that fails, and counts tests.
//
//	plan, err := verify.NewPlan(check, intent)
//	recovery := plan.Decide(verify.Try{Number: 1, Found: judgement})
//
// The counts come from what the tests print and write, so they are as honest as the tests are.
package verify
