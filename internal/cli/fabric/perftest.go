package fabric

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// perftest sends for sendSeconds, and leaves the first and the last out of its measurement.
	sendSeconds   = 5
	sampleSeconds = sendSeconds - 2
	// A sender tries for meetSeconds to find its receiver, since the execs of a round do not start together.
	meetSeconds = 25
	// limitSeconds ends a program that hangs.
	limitSeconds = 45

	// RoundLimit is longer than any round's script.
	RoundLimit = (meetSeconds + limitSeconds + 20) * time.Second

	firstTCPPort = 20000
)

// tagFunction marks each line, so that the programs of one exec can share its output.
const tagFunction = `tag() { while read -r line; do printf '%s %s\n' "$1" "$line"; done; }`

// Without stdbuf, a program that is ended loses the output which shows how far it got.
var runFunction = tagFunction + fmt.Sprintf(`
unbuffered=
! command -v stdbuf >/dev/null || unbuffered='stdbuf -oL'
last=$(($(date +%%s) + %d))
run() {
	while :; do
		out=$(timeout %d $unbuffered "$@" 2>&1)
		status=$?
		case $out in *%q* | *%q*) ;; *) break ;; esac
		[ "$(date +%%s)" -lt $last ] || break
		sleep 1
	done
	printf '%%s\nexit %%s\n' "$out" $status
}
`, meetSeconds, limitSeconds, noTCPListener, noCMListener)

// What perftest prints.
const (
	noTCPListener = "Couldn't connect to"
	noCMListener  = "Unable to perform rdma_client function"
	// heading comes once the queue pairs are connected.
	heading = "#bytes"
)

var (
	resultLine = regexp.MustCompile(`^(\d+)\s+(\d+)\s+\S+\s+(\S+)\s+\S+$`)
	// A queue pair does not get ready to receive if the peer's address does not resolve on the fabric.
	pathError = regexp.MustCompile(`^(Failed status|Failed to modify QP \d+ to RTR|Unable to Connect the HCA's through the link)`)
	complaint = regexp.MustCompile(`(?i)couldn't|unable|fail|error|not found|no such|unrecognized|invalid|not detected|is down`)
)

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

func untag(output string) map[string][]string {
	lines := map[string][]string{}
	for line := range strings.Lines(output) {
		tag, text, _ := strings.Cut(line, " ")
		text = strings.TrimSpace(text)
		if text != "" {
			lines[tag] = append(lines[tag], text)
		}
	}
	return lines
}

func lastLine(lines []string) string {
	if len(lines) == 0 {
		return "no output"
	}
	return lines[len(lines)-1]
}

// Scripts gives each node of a round its shell script, which runs all of the node's ends at once.
func Scripts(ports []Port, pairs []Pair) map[string]string {
	scripts := map[string]string{}
	listeners := map[string]int{}
	for _, pair := range pairs {
		from, to := ports[pair.From], ports[pair.To]
		tcpPort := firstTCPPort + listeners[to.Node]
		listeners[to.Node]++
		meeting := to.PodIP
		if to.Transport == IWARP {
			meeting = to.Address
		}
		scripts[to.Node] += fmt.Sprintf("run %s | tag to%d &\n", command(to, tcpPort, meeting.Is6()), pair.To)
		scripts[from.Node] += fmt.Sprintf("run %s %s | tag from%d &\n", command(from, tcpPort, meeting.Is6()), quote(meeting.String()), pair.From)
	}
	for node, script := range scripts {
		scripts[node] = runFunction + script + "wait\n"
	}
	return scripts
}

func command(p Port, tcpPort int, ipv6 bool) string {
	// One queue pair would use one leg of a bond. -u 18 waits 1 s for an acknowledgement, so a slow link does not fail.
	program := "ib_write_bw -q 4 -t 16 -u 18"
	switch p.Transport {
	case EFA:
		program = "ib_send_bw -c SRD -x 0"
	case RoCE:
		program += fmt.Sprintf(` -x %d ${RDMA_TRAFFIC_CLASS:+"--tclass=$RDMA_TRAFFIC_CLASS"}`, p.GIDIndex)
	case IWARP: // Routes choose the device, whatever -d says, unless the source is bound.
		program += " -R --bind_source_ip " + quote(p.Address.String())
	case InfiniBand:
		program += fmt.Sprint(" --pkey_index=", p.PKeyIndex)
	}
	if ipv6 {
		program += " --ipv6-addr"
	}
	return fmt.Sprintf("%s -d %s -i %d -p %d -D %d -F --report_gbits", program, quote(p.Device), p.PortNumber, tcpPort, sendSeconds)
}

// Output is what a node's script has printed, or why it did not run to its end.
type Output struct {
	Text string
	Err  error
}

// Trials reads a round's outputs. A pair fails only if both its programs ended, so a pod that dies blames no cable.
func Trials(ports []Port, pairs []Pair, outputs map[string]Output) []Trial {
	lines := map[string]map[string][]string{}
	for node, output := range outputs {
		lines[node] = untag(output.Text)
	}
	trials := make([]Trial, len(pairs))
	for i, pair := range pairs {
		from, to := ports[pair.From].Node, ports[pair.To].Node
		trials[i] = readTrial(lines[from][fmt.Sprint("from", pair.From)], lines[to][fmt.Sprint("to", pair.To)])
		for _, node := range []string{from, to} {
			if outputs[node].Err != nil {
				trials[i] = Trial{Detail: fmt.Sprintf("exec in the pod on %s: %v", node, outputs[node].Err)}
			}
		}
		trials[i].Pair = pair
	}
	return trials
}

func readTrial(sender, receiver []string) Trial {
	for _, line := range sender {
		match := resultLine.FindStringSubmatch(line)
		if match != nil {
			return measured(match[1], match[2], match[3])
		}
	}
	if !ended(sender) || !ended(receiver) {
		return Trial{Detail: "perftest was killed"}
	}
	both := slices.Concat(sender, receiver)
	has := func(lines []string, text string) bool {
		return slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, text) })
	}
	failure := slices.IndexFunc(both, pathError.MatchString)
	receiverWaited := timedOut(receiver) && !slices.ContainsFunc(receiver, complaint.MatchString)
	switch {
	case failure >= 0:
		return Trial{Failed: true, Detail: both[failure]}
	case has(sender, heading) && (timedOut(sender) || receiverWaited):
		return Trial{Failed: true, Detail: "the transfer hangs"}
	case has(sender, noCMListener) && receiverWaited:
		return Trial{Failed: true, Detail: "rdma_cm cannot connect"}
	case receiverWaited && (has(sender, noTCPListener) || timedOut(sender)):
		return Trial{Detail: "the pods did not meet over the pod network: a NetworkPolicy must allow TCP between them"}
	}
	// An end that cannot start leaves the other with nobody to meet, which is not the cause.
	cause := slices.IndexFunc(both, complaint.MatchString)
	if has(sender, noTCPListener) || has(sender, noCMListener) {
		both = slices.Concat(receiver, sender)
		cause = slices.IndexFunc(both, complaint.MatchString)
	}
	if cause < 0 {
		return Trial{Detail: "perftest gave no result: " + lastLine(sender)}
	}
	return Trial{Detail: "perftest: " + both[cause]}
}

func measured(size, messages, average string) Trial {
	number := func(text string) float64 {
		value, _ := strconv.ParseFloat(text, 64)
		if value > 0 && value < 1e18 { // Not "nan" or "inf" either.
			return value
		}
		return 0
	}
	// perftest prints a rate of 0 if a busy CPU keeps it from measuring its clock.
	gbps := cmp.Or(number(average), number(size)*number(messages)*8/sampleSeconds/1e9)
	if gbps == 0 {
		return Trial{Failed: true, Detail: "no message arrived"}
	}
	return Trial{Gbps: gbps}
}

// ended is false for a program that was killed, as for want of memory, or whose output is cut short.
func ended(lines []string) bool {
	return strings.HasPrefix(lastLine(lines), "exit ") && lastLine(lines) != "exit 137"
}

// timedOut knows the statuses of GNU's timeout and BusyBox's.
func timedOut(lines []string) bool {
	return lastLine(lines) == "exit 124" || lastLine(lines) == "exit 143"
}
