package replicate

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/k3repro/k3repro/internal/namemap"
	"github.com/k3repro/k3repro/pkg/evidence"
)

// managerCopy is a firewall manager whose configuration is translated for the lab. It is nil if that is not possible.
type managerCopy struct {
	// commands write the configuration and start the manager.
	commands []string
	// owns selects the live rules that come from this configuration.
	owns selection
	// loadsLive means that those rules are also loaded as they were seen. The files take effect at the first reload or boot.
	loadsLive bool
	// flushes means that starting the manager removes the rules of Kubernetes.
	flushes bool
}

func writeFile(path string, lines []string) string { return heredoc("cat >"+path, lines) }

func atBoot(unit string, manager *evidence.FirewallManager) string {
	if manager.Enabled {
		return "systemctl enable --quiet " + unit
	}
	return "systemctl disable --quiet " + unit
}

// ownsChains selects iptables chains by name, and the jumps to them. A jump from a built-in chain belongs to its target.
func (c *firewallCopy) ownsChains(isOwn func(name string) bool) selection {
	return func(chain *evidence.Chain, rule *evidence.Rule) bool {
		if chain.Backend == evidence.NFTables {
			return false
		}
		if rule != nil && isBuiltIn(chain) && c.index.Called(chain, rule) != nil {
			return isOwn(rule.Target)
		}
		return isOwn(chain.Name)
	}
}

// canRestore is false for a partial file, and for one that uses ipsets, which the lab loads later in the boot.
func canRestore(file evidence.ConfigFile) bool {
	usesIPSet := func(line string) bool { return strings.Contains(line, "--match-set") && !isKubernetesRule(line) }
	return !file.Partial && !slices.ContainsFunc(file.Lines, usesIPSet)
}

const savedRules = "/etc/iptables/rules.v4"

// Debian cannot install netfilter-persistent beside ufw, so a replica models its command and its unit.
const installPersistent = `cat >/usr/sbin/netfilter-persistent <<'END'
#!/bin/sh
case $1 in
start | restart | reload) iptables-restore --wait <` + savedRules + ` ;;
save) iptables-save >` + savedRules + ` ;;
*) /usr/local/lib/k3repro/untried feature "netfilter-persistent $1"; exit 1 ;;
esac
END
chmod +x /usr/sbin/netfilter-persistent
cat >/etc/systemd/system/netfilter-persistent.service <<'END'
[Unit]
Before=network.target k3repro-boot.service
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/sbin/netfilter-persistent start
[Install]
WantedBy=multi-user.target
END`

func (c *firewallCopy) copySavedRules(manager *evidence.FirewallManager) *managerCopy {
	if len(manager.Files) == 0 {
		return &managerCopy{owns: func(*evidence.Chain, *evidence.Rule) bool { return false }}
	}
	file := manager.Files[0]
	if !canRestore(file) {
		return nil
	}
	c.names.Add(namemap.Other, file.Path, savedRules)
	c.differ("The replica models the source's %s.service with a small netfilter-persistent, which loads and saves %s.",
		manager.Name, savedRules)
	chains := declaredChains(file)
	lines := iptablesMap{hostMap: c.hostMap, chains: chains}.file(file)
	return &managerCopy{
		commands: []string{
			"mkdir -p " + path.Dir(savedRules), writeFile(savedRules, lines), installPersistent, atBoot("netfilter-persistent", manager),
		},
		owns:      c.ownsChains(func(name string) bool { return chains[name] }),
		loadsLive: true,
	}
}

func (c *firewallCopy) copyNFTablesService(manager *evidence.FirewallManager) *managerCopy {
	if len(manager.Files) == 0 {
		return nil
	}
	declared, tables := nftNames(manager.Files)
	text := nftMap{c.hostMap, declared}
	// The unit starts on an empty file, since the real one may flush the rules of Kubernetes.
	commands := []string{"mkdir -p /etc/nftables /etc/nftables.d", ": >" + nftablesConf, atBoot("nftables", manager)}
	if manager.Active {
		commands = append(commands, "systemctl start nftables")
	}
	for i, file := range manager.Files {
		lines, isWhole := text.file(file, manager.Files)
		inLab := text.includedPath(file.Path)
		if i == 0 {
			inLab, lines = nftablesConf, slices.Insert(lines, 0, "#!/usr/sbin/nft -f")
			for _, r := range c.labAccess {
				if isInTables(r.base, tables) {
					lines = append(lines, c.inLab(r).NFTStatement())
				}
			}
			c.names.Add(namemap.Other, file.Path, inLab)
		}
		if !isWhole || inLab == "" || strings.Contains(inLab, "*") {
			return nil
		}
		commands = append(commands, writeFile(inLab, lines))
	}
	if text.changesOrder(manager.Files) {
		c.warn("The replica gives other names to the files that nftables includes on %s, so a pattern loads them in another order.", c.node)
	}
	return &managerCopy{
		commands: append(commands, "nft --check -f "+nftablesConf), loadsLive: true,
		owns: func(chain *evidence.Chain, _ *evidence.Rule) bool { return isInTables(chain, tables) },
	}
}

func isInTables(chain *evidence.Chain, tables map[string]bool) bool {
	_, name, _ := strings.Cut(chain.Table, " ")
	return chain.Backend == evidence.NFTables && tables[name]
}

// setting matches KEY=VALUE, with or without quotes.
var setting = regexp.MustCompile(`^\s*(\w+)\s*=\s*["']?([^"'\s]*)["']?\s*$`)

// settingsOf returns the last value of each key.
func settingsOf(file evidence.ConfigFile) map[string]string {
	values := map[string]string{}
	for _, line := range file.Lines {
		if match := setting.FindStringSubmatch(line); match != nil {
			values[match[1]] = match[2]
		}
	}
	return values
}

// copySettings edits the lab's own file. A shell may run that file, so only known keys are set, and only to known values.
func (c *firewallCopy) copySettings(file evidence.ConfigFile, inLab string, known map[string]string) []string {
	var edits []string
	values := settingsOf(file)
	for _, key := range slices.Sorted(maps.Keys(known)) {
		if value := values[key]; setOf(known[key])[value] {
			edits = append(edits, fmt.Sprintf(`-e 's/^(%s="?)[^"]*/\1%s/'`, key, value))
		} else if value != "" {
			c.skip(key+"="+value, unknownWord)
		}
	}
	if len(edits) == 0 {
		return nil
	}
	return []string{"sed -Ei " + strings.Join(edits, " \\\n  ") + " " + inLab}
}

const (
	tupleMark   = "### tuple ###"
	ufwPolicies = "ACCEPT DROP REJECT"
	// keepStock replaces a file only if its rules differ. Fixes often use the comments of the stock file to find their place.
	keepStock = `grep -v '^#\|^$' %[1]s | cmp -s - %[1]s.new || cat %[1]s.new >%[1]s; rm %[1]s.new`
)

func isUFWChain(chain string) bool { return strings.HasPrefix(chain, "ufw-") }

func (c *firewallCopy) copyUFW(manager *evidence.FirewallManager) *managerCopy {
	if len(manager.Files) == 0 {
		return nil
	}
	declared := declaredChains(manager.Files...)
	chains := maps.Clone(declared)
	for _, chain := range c.chains {
		chains[chain.Name] = chains[chain.Name] || isUFWChain(chain.Name)
	}
	var commands []string
	for _, file := range manager.Files {
		switch name := path.Base(file.Path); name {
		case "ufw":
			commands = append(commands, c.copySettings(file, "/etc/default/ufw", map[string]string{
				"DEFAULT_INPUT_POLICY": ufwPolicies, "DEFAULT_OUTPUT_POLICY": ufwPolicies, "DEFAULT_FORWARD_POLICY": ufwPolicies,
				"IPV6": "yes no", "MANAGE_BUILTINS": "yes no",
			})...)
		case "ufw.conf":
			commands = append(commands, c.copySettings(file, "/etc/ufw/ufw.conf", map[string]string{
				"LOGLEVEL": "off low medium high full",
			})...)
		case "sysctl.conf":
			commands = append(commands, c.copyUFWSysctls(file)...)
		case "before.rules", "user.rules", "after.rules":
			if !canRestore(file) {
				return nil
			}
			lines := iptablesMap{hostMap: c.hostMap, chains: chains}.file(file)
			commands = append(commands, writeFile("/etc/ufw/"+name+".new", lines), fmt.Sprintf(keepStock, "/etc/ufw/"+name))
		}
	}
	for _, hook := range manager.Hooks {
		c.skip(hook, "a hook script, which is never run")
	}
	if c.isUFWStopped() {
		return &managerCopy{
			commands: append(commands, "sed -i 's/^ENABLED=.*/ENABLED=yes/' /etc/ufw/ufw.conf", atBoot("ufw", manager)),
			owns:     c.ownsChains(isUFWChain), // It leaves some empty chains behind, and fills them when it starts.
		}
	}
	targets := targetsIn(manager.Files)
	return &managerCopy{
		commands: append(commands, "ufw --force enable", atBoot("ufw", manager)),
		flushes:  slices.ContainsFunc(manager.Files, func(f evidence.ConfigFile) bool { return settingsOf(f)["MANAGE_BUILTINS"] == "yes" }),
		owns: func(chain *evidence.Chain, rule *evidence.Rule) bool {
			switch {
			case chain.Backend == evidence.NFTables:
				return false
			case isUFWChain(chain.Name):
				return true
			case rule != nil:
				return isUFWChain(rule.Target) || targets[chainTarget{tableOf(chain), chain.Name, rule.Target}]
			case isBuiltIn(chain):
				return isIPTablesFilter(chain) // ufw sets the policies.
			}
			return declared[chain.Name]
		},
	}
}

// isUFWStopped reports whether ufw's rules are not loaded. Its own settings still say that it is on after `systemctl stop ufw`.
func (c *firewallCopy) isUFWStopped() bool {
	hasRules := func(chain *evidence.Chain) bool { return isUFWChain(chain.Name) && len(chain.Rules) > 0 }
	return slices.ContainsFunc(c.chains, isIPTablesFilter) && !slices.ContainsFunc(c.chains, hasRules)
}

type chainTarget struct{ table, chain, target string }

var addedRule = regexp.MustCompile(`^\s*-[AI] (\S+) .*-[jg] (\S+)`)

// targetsIn returns the targets of the rules in files for iptables-restore.
func targetsIn(files []evidence.ConfigFile) map[chainTarget]bool {
	targets, table := map[chainTarget]bool{}, ""
	for _, file := range files {
		for _, line := range file.Lines {
			if header := iptablesTable.FindStringSubmatch(strings.TrimSpace(line)); header != nil {
				table = header[1]
			} else if rule := addedRule.FindStringSubmatch(line); rule != nil {
				targets[chainTarget{table, rule[1], rule[2]}] = true
			}
		}
	}
	return targets
}

// copyUFWSysctls copies the sysctls for forwarding and reverse-path filtering. The others do not affect a cluster's traffic.
func (c *firewallCopy) copyUFWSysctls(file evidence.ConfigFile) (commands []string) {
	for _, line := range file.Lines {
		line = strings.NewReplacer(".", "/", " ", "").Replace(line)
		switch {
		case !strings.Contains(line, "forward") && !strings.Contains(line, "rp_filter"):
		case strings.HasPrefix(line, "net/") && isSafeWord(line):
			commands = append(commands, "echo "+line+" >>/etc/ufw/sysctl.conf")
		default:
			c.skip(line, unknownWord)
		}
	}
	return commands
}

// tuple translates ufw's own record of a rule: ACTION PROTOCOL PORT TO PORT FROM [APPLICATION APPLICATION] DEVICES.
func (t iptablesMap) tuple(text string) ([]string, skipReason) {
	fields := strings.Fields(strings.TrimPrefix(text, tupleMark))
	// The names of applications can be dropped, because the rule also has their ports.
	if len(fields) == 9 && !isSafeWord(fields[6]+fields[7]) {
		fields = slices.Delete(fields, 6, 8)
	}
	line := choices{{tupleMark}}
	for i, field := range fields {
		switch {
		case i == 3 || i == 5:
			line = append(line, t.addresses(field))
		case i > 5 && i == len(fields)-1 && strings.Contains(field, "_"):
			sides := strings.Split(field, "!")
			for j, side := range sides {
				direction, device, _ := strings.Cut(side, "_")
				sides[j] = direction + "_" + t.device(device)
				if direction != "in" && direction != "out" {
					return nil, unknownWord
				}
			}
			line = append(line, []string{strings.Join(sides, "!")})
		case isSafeWord(field):
			line = append(line, []string{field})
		default:
			return nil, unknownWord
		}
	}
	return line.lines()
}
