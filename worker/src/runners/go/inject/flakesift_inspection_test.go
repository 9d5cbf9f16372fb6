// Reports the variables and the working folder that some tests have changed, and undoes chosen ones before the next.

package inject_test

import (
	"io/ioutil"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
)

var flakesiftInspect = flakesiftInspector()

// Gives what is called as each test begins.
func flakesiftInspector() func() {
	tests, err := strconv.Atoi(os.Getenv("FLAKESIFT_INSPECTED"))
	if err != nil {
		return func() {}
	}
	// A test may clear the environment.
	restore, file := os.Getenv("FLAKESIFT_RESTORE"), os.Getenv("FLAKESIFT_CHANGES")
	var variables, goroutines map[string]string
	var folder, lines string
	tell := func(kind, name, how string) bool {
		lines += kind + "\t" + name + "\t" + how + "\t\t\n"
		return strings.Contains(restore, "\n"+kind+"\t"+name+"\n")
	}
	begun := 0
	return func() {
		if begun++; begun == 1 {
			variables, goroutines = flakesiftVariables(), flakesiftGoroutines()
			folder, _ = os.Getwd()
		}
		if begun != tests+1 {
			return
		}
		now := flakesiftVariables()
		for name, old := range variables {
			value, isSet := now[name]
			if !isSet && tell("variable", name, "removed") || isSet && value != old && tell("variable", name, "changed") {
				os.Setenv(name, old)
			}
		}
		for name := range now {
			if _, wasSet := variables[name]; !wasSet && tell("variable", name, "created") {
				os.Unsetenv(name)
			}
		}
		if here, _ := os.Getwd(); here != folder && tell("working-folder", "cwd", "changed") {
			os.Chdir(folder)
		}
		for number, starter := range flakesiftGoroutines() {
			if goroutines[number] == "" && !strings.HasPrefix(starter, "testing.") && !strings.Contains(starter, ".flakesift") {
				tell("thread", "that "+starter+" started", "created")
			}
		}
		ioutil.WriteFile(file, []byte(lines), 0600)
	}
}

func flakesiftVariables() map[string]string {
	variables := map[string]string{}
	for _, entry := range os.Environ() {
		name := strings.SplitN(entry, "=", 2)[0]
		variables[name] = os.Getenv(name)
	}
	return variables
}

// The function that started each, by its number.
func flakesiftGoroutines() map[string]string {
	stacks, found := make([]byte, 1<<20), map[string]string{}
	pattern := regexp.MustCompile(`(?s)^goroutine (\d+).*\ncreated by (\S+)`)
	for _, stack := range strings.Split(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
		if parts := pattern.FindStringSubmatch(stack); parts != nil {
			found[parts[1]] = parts[2]
		}
	}
	return found
}
