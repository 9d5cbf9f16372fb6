// This file is laid over each package's external tests. It changes the lists in the main package that `go test`
// generates, before that reads them, so the package's own TestMain runs as it always does.
//
// It keeps to the language of Go 1.11, since a module's go.mod decides that.

package inject_test

import (
	"flag"
	"fmt"
	"io/ioutil"
	"math/rand"
	"os"
	"path"
	"reflect"
	"regexp"
	"runtime"
	"sort"
	"strconv"
	"strings"
	"testing"
	"time"
	_ "unsafe" // for go:linkname
)

//go:linkname flakesiftTests main.tests
var flakesiftTests []testing.InternalTest

//go:linkname flakesiftFuzzTargets main.fuzzTargets
var flakesiftFuzzTargets []testing.InternalFuzzTarget

//go:linkname flakesiftExamples main.examples
var flakesiftExamples []testing.InternalExample

// An example replaces os.Stdout while it runs.
var flakesiftOutput = os.Stdout

// In a provoked run, it is told when each test begins.
var flakesiftBegin = func(name string) (end func()) { return nil }

// Enough for nearly any order of 7 tests, in under a second.
const flakesiftMostSeeds = 50000

func init() {
	task := os.Getenv("FLAKESIFT_GO")
	// A test may start this binary again, as a helper process.
	os.Unsetenv("FLAKESIFT_GO")
	switch task {
	case "list":
		flakesiftList()
	case "run":
		flakesiftSeedGenerator()
		flakesiftArrange(flakesiftOrder())
	case "pair":
		flakesiftPair(os.Getenv("FLAKESIFT_MEETING"))
	case "seed":
		flakesiftFindSeed(flakesiftOrder())
		os.Exit(0)
	}
}

func flakesiftSay(words ...interface{}) {
	fmt.Fprintln(flakesiftOutput, append([]interface{}{"\x16flakesift"}, words...)...)
}

func flakesiftSeedGenerator() {
	seed, err := strconv.ParseInt(os.Getenv("FLAKESIFT_SEED"), 10, 64)
	if err == nil && os.Getenv("FLAKESIFT_CONDITION") == "random-seed" {
		// From Go 1.24 on, seeding would do nothing.
		os.Setenv("GODEBUG", os.Getenv("GODEBUG")+",randseednop=0")
		rand.Seed(seed)
	}
}

func flakesiftFile(function interface{}) string {
	found := runtime.FuncForPC(reflect.ValueOf(function).Pointer())
	file, _ := found.FileLine(found.Entry())
	return file
}

func flakesiftID(name string, function interface{}) string {
	return path.Base(flakesiftFile(function)) + "::" + name
}

func flakesiftBody(test testing.InternalTest, hasEnded chan bool) testing.InternalTest {
	return testing.InternalTest{Name: test.Name, F: func(t *testing.T) {
		defer func() { hasEnded <- true }()
		flakesiftInspect()
		if end := flakesiftBegin(test.Name); end != nil {
			t.Cleanup(end)
		}
		test.F(t)
	}}
}

// Each body is replaced, so that the framework's own flags still select the tests.
func flakesiftList() {
	for i, test := range flakesiftTests {
		id := flakesiftID(test.Name, test.F)
		flakesiftTests[i].F = func(*testing.T) { flakesiftSay("test", id) }
	}
	for i, target := range flakesiftFuzzTargets {
		id := flakesiftID(target.Name, target.Fn)
		flakesiftFuzzTargets[i].Fn = func(f *testing.F) { flakesiftSay("test", id); f.SkipNow() }
	}
	for i, example := range flakesiftExamples {
		id := flakesiftID(example.Name, example.F)
		flakesiftExamples[i].F = func() { flakesiftSay("test", id) }
	}
}

// The place of each id in the order, from 1.
func flakesiftOrder() map[string]int {
	text, err := ioutil.ReadFile(os.Getenv("FLAKESIFT_TESTS"))
	if err != nil {
		panic(err)
	}
	order := map[string]int{}
	for i, id := range strings.Split(string(text), "\n") {
		order[id] = i + 1
	}
	return order
}

// Sorts a list by the order, and gives the number of its first entries, which are not in the order.
func flakesiftSort(list interface{}, length int, order map[string]int, id func(int) string) int {
	sort.SliceStable(list, func(i, j int) bool { return order[id(i)] < order[id(j)] })
	return sort.Search(length, func(i int) bool { return order[id(i)] > 0 })
}

func flakesiftArrange(order map[string]int) {
	tests, targets, examples := flakesiftTests, flakesiftFuzzTargets, flakesiftExamples
	testID := func(i int) string { return flakesiftID(tests[i].Name, tests[i].F) }
	targetID := func(i int) string { return flakesiftID(targets[i].Name, targets[i].Fn) }
	exampleID := func(i int) string { return flakesiftID(examples[i].Name, examples[i].F) }
	tests = tests[flakesiftSort(tests, len(tests), order, testID):]
	flakesiftFuzzTargets = targets[flakesiftSort(targets, len(targets), order, targetID):]
	flakesiftExamples = examples[flakesiftSort(examples, len(examples), order, exampleID):]
	for i, example := range flakesiftExamples {
		name, body := example.Name, example.F
		flakesiftExamples[i].F = func() {
			flakesiftInspect()
			if end := flakesiftBegin(name); end != nil {
				defer end()
			}
			body()
		}
	}

	// The user's -run is for the subtests now, and would not match the test that runs all the others.
	pattern := ""
	for i, argument := range os.Args {
		if strings.HasPrefix(argument, "-test.run=") {
			pattern, os.Args[i] = strings.TrimPrefix(argument, "-test.run="), "-test.run="
		}
	}
	flakesiftTests = []testing.InternalTest{{Name: "flakesift", F: func(t *testing.T) {
		if err := flag.Set("test.run", flakesiftAlsoOurs(pattern)); err != nil {
			panic(err)
		}
		// Ginkgo would shuffle its specs by the clock, so that no run could be repeated.
		if !strings.Contains(strings.Join(os.Args, " "), "-ginkgo.seed") && flag.Lookup("ginkgo.seed") != nil {
			flag.Set("ginkgo.seed", "1")
		}
		run := flakesiftRunInTurn
		if os.Getenv("FLAKESIFT_GO_NESTS") != "" {
			run = flakesiftRunNested
		}
		if os.Getenv("FLAKESIFT_CONDITION") == "twice" {
			flakesiftSay("rehearsing", true)
			run(tests)
			flakesiftSay("rehearsing", false)
		}
		if !run(tests) {
			t.Fail()
		}
	}}}
}

func flakesiftAlsoOurs(pattern string) string {
	if pattern == "" {
		return ""
	}
	return "^flakesift|" + pattern
}

// As ever, a test that calls t.Parallel waits for all that do not. But those then go on one at a time, in their order.
func flakesiftRunInTurn(tests []testing.InternalTest) bool {
	passed := true
	var waiting []func() bool
	for _, test := range tests {
		if finish, isPaused := flakesiftStart(test); isPaused {
			waiting = append(waiting, finish)
		} else {
			passed = finish() && passed
		}
	}
	for _, finish := range waiting {
		passed = finish() && passed
	}
	return passed
}

// Runs a test until it ends or calls t.Parallel. The function lets it go on, and says whether it has passed.
func flakesiftStart(test testing.InternalTest) (finish func() bool, isPaused bool) {
	hasEnded := make(chan bool, 1)
	reached, released, results := make(chan bool, 1), make(chan bool), make(chan bool, 1)
	// The gate is reached once the test before it has ended or paused. A paused one goes on when the gate returns.
	pair := []testing.InternalTest{
		flakesiftBody(test, hasEnded),
		{Name: "flakesift_gate", F: func(*testing.T) { reached <- true; <-released }},
	}
	go func() { results <- testing.RunTests(regexp.MatchString, pair) }()
	<-reached
	isPaused = len(hasEnded) == 0
	return func() bool {
		if isPaused {
			flakesiftBegin(test.Name)
		}
		close(released)
		return <-results
	}, isPaused
}

// Runs this package's tests of a pair, each after its delay. One that does not call t.Parallel still runs by itself.
func flakesiftPair(folder string) {
	text, err := ioutil.ReadFile(path.Join(folder, "delays"))
	if err != nil {
		panic(err)
	}
	here, _ := os.Getwd()
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	var tests []testing.InternalTest
	var delays []time.Duration
	var marks []string
	for index, line := range lines {
		words := strings.SplitN(line, " ", 2)
		micros, _ := strconv.Atoi(words[0])
		for _, test := range flakesiftTests {
			if path.Join(here, flakesiftID(test.Name, test.F)) == words[1] {
				tests, delays = append(tests, test), append(delays, time.Duration(micros)*time.Microsecond)
				marks = append(marks, path.Join(folder, strconv.Itoa(index)))
			}
		}
	}
	repeats, _ := strconv.Atoi(os.Getenv("FLAKESIFT_REPEATS"))
	if len(tests) == 0 {
		repeats = 0
	}
	flakesiftFuzzTargets, flakesiftExamples = nil, nil
	flakesiftTests = []testing.InternalTest{{Name: "flakesift", F: func(t *testing.T) {
		flakesiftMeet(folder, marks, len(lines))
		for repeat := 0; repeat < repeats; repeat++ {
			// No offset is exact to the microseconds that a brief race needs, so the repeats try those around it.
			late, step := append([]time.Duration(nil), delays...), time.Duration(repeat/2%32)
			late[repeat%len(late)] += step * step * time.Microsecond / 8
			if !flakesiftRunAtOnce(tests, late) {
				t.Fail()
			}
		}
	}}}
}

// Waits a few seconds at most for the test of another package.
func flakesiftMeet(folder string, marks []string, wanted int) {
	for _, mark := range marks {
		if err := ioutil.WriteFile(mark, nil, 0600); err != nil {
			panic(err)
		}
	}
	for begun := time.Now(); time.Since(begun) < 10*time.Second; time.Sleep(100 * time.Microsecond) {
		if files, _ := ioutil.ReadDir(folder); len(files) > wanted {
			return
		}
	}
}

func flakesiftRunAtOnce(tests []testing.InternalTest, delays []time.Duration) bool {
	if len(tests) == 1 {
		time.Sleep(delays[0])
		return flakesiftRunInTurn(tests)
	}
	results, allStarted := make(chan bool, len(tests)), make(chan bool)
	for i, test := range tests {
		finish, _ := flakesiftStart(test)
		go func(delay time.Duration) {
			<-allStarted
			// A sleep can take a millisecond too long, which is more than many tests do.
			begun := time.Now()
			for time.Sleep(delay - time.Millisecond); time.Since(begun) < delay; {
				runtime.Gosched()
			}
			results <- finish()
		}(delays[i])
	}
	close(allStarted)
	passed := true
	for range tests {
		passed = <-results && passed
	}
	return passed
}

// The same without a goroutine of our own, which a check for leaks would find. The tests after a paused one run inside
// its gate, so the paused ones go on in reverse.
func flakesiftRunNested(tests []testing.InternalTest) bool {
	passed := true
	for len(tests) > 0 {
		test, hasEnded := tests[0], make(chan bool, 1)
		tests = tests[1:]
		othersPassed := true
		pair := []testing.InternalTest{
			flakesiftBody(test, hasEnded),
			{Name: "flakesift_gate", F: func(*testing.T) {
				if len(hasEnded) == 0 {
					othersPassed, tests = flakesiftRunNested(tests), nil
					flakesiftBegin(test.Name)
				}
			}},
		}
		pairPassed := testing.RunTests(regexp.MatchString, pair)
		passed = passed && pairPassed && othersPassed
	}
	return passed
}

// The framework shuffles all of a package's tests, and selects among them afterwards.
func flakesiftFindSeed(order map[string]int) {
	places := make([]int, len(flakesiftTests))
	for i, test := range flakesiftTests {
		places[i] = order[flakesiftID(test.Name, test.F)]
	}
	if flakesiftRises(places) {
		flakesiftSay("seed off")
		return
	}
	for seed := int64(1); seed <= flakesiftMostSeeds; seed++ {
		shuffled := append([]int(nil), places...)
		rand.New(rand.NewSource(seed)).Shuffle(len(shuffled), reflect.Swapper(shuffled))
		if flakesiftRises(shuffled) {
			flakesiftSay("seed", seed)
			return
		}
	}
}

func flakesiftRises(places []int) bool {
	highest := 0
	for _, place := range places {
		if place > highest {
			highest = place
		} else if place > 0 {
			return false
		}
	}
	return true
}
