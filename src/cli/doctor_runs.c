/* `hutch doctor`: levels and features, tried by running `true` in a real sandbox with each. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/path.h"
#include "base/program.h"
#include "base/shell.h"
#include "base/tree.h"
#include "cli/doctor_checks.h"
#include "isolation/landlock/support.h"
#include "isolation/runners.h"
#include "layers/kernel.h"
#include "state/state.h"

#define TRIAL_MS 60000
#define TRIAL_OUTPUT_MAX (64 * KIB)
/* Every sandbox shows it anyway, and no project's settings apply in it. */
#define NEUTRAL_FOLDER "/usr"

struct trial {
	const char *flags;
	const char *folder, *state; /* by default NEUTRAL_FOLDER, and none */
	const char *variables;      /* for a shell; by default, a PATH with no toolchain on it */
};

static int explain_failure(struct span output, int status, struct error *err)
{
	struct span line, last = { 0 };

	while (span_take_item(&output, '\n', &line))
		if (span_take_prefix(&line, "hutch: "))
			last = line;
	if (last.len > 0)
		return error_set(err, -EIO, "%.*s", (int)last.len, last.data);
	if (status < 0)
		return error_sys(err, status, "the trial run did not finish");
	return error_set(err, -EIO, "the trial run ended with %d", program_exit_code(status));
}

/* `output` gets stdout and stderr. The limits that are lifted have checks of their own. */
static int run_trial(struct trial trial, struct buf *output, struct error *err)
{
	AUTO_FREE char *self = path_make_real("/proc/self/exe"), *program = shell_word(self);
	AUTO_FREE char *folder = shell_word(trial.folder ?: NEUTRAL_FOLDER);
	AUTO_FREE char *state = shell_word(trial.state ?: "/nonexistent");
	AUTO_FREE char *command = xformat("exec 2>&1; cd %s && HUTCH_HOME=%s %s exec "
	                                  "%s run --memory none --pids none %s -- true",
	                                  folder, state, trial.variables ?: "PATH=/usr/bin:/bin",
	                                  program, trial.flags);
	int status = program_capture(command, TRIAL_MS, output, TRIAL_OUTPUT_MAX);

	return status == 0 ? 0 : explain_failure(buf_span(output), status, err);
}

static bool check_by_trial(struct checks *checks, const char *name, struct trial trial,
                           const char *if_it_works)
{
	AUTO_BUF struct buf output = { 0 };
	struct error err;
	bool works = run_trial(trial, &output, &err) == 0;

	checks_add(checks, name, works ? CHECK_AVAILABLE : CHECK_UNAVAILABLE, NULL, "%s",
	           works ? if_it_works : err.text);
	return works;
}

static bool check_process_level(struct checks *levels, const struct checks *protections)
{
	static const char *const needs[] = { CHECK_NAMESPACES, CHECK_PROC };

	ARRAY_EACH(name, needs) {
		const struct check *need = checks_find(protections, *name);

		if (need->status != CHECK_AVAILABLE) {
			checks_add(levels, "process", CHECK_UNAVAILABLE, need->cure, "%s",
			           need->detail);
			return false;
		}
	}
	return check_by_trial(levels, "process", (struct trial){ "--isolation process" },
	                      "the default: namespaces and seccomp, on the host's kernel");
}

static void check_landlock_level(struct checks *levels)
{
	struct landlock_support support;
	struct error err;

	if (landlock_probe(&support, &err) < 0) {
		checks_add(levels, "landlock", CHECK_UNAVAILABLE, NULL, "%s", err.text);
		return;
	}
	if (!check_by_trial(levels, "landlock", (struct trial){ "--isolation landlock" },
	                    "weaker, and for `run` only: Landlock and seccomp, with no namespace"))
		return;
	for (const char **gap = support.unenforced; *gap; gap++)
		strv_add(&levels->items[levels->count - 1].unenforced, *gap);
}

/* A refusal gives its cause, and then its cure. */
static void add_refusal(struct checks *levels, enum level level, enum check_status status,
                        const char *lead, const char *refusal)
{
	const char *cure = strstr(refusal, "; ");

	checks_add(levels, level_name(level), status, cure ? cure + 2 : NULL, "%s%.*s", lead,
	           (int)(cure ? (size_t)(cure - refusal) : strlen(refusal)), refusal);
}

/* Gives every cure that is due, not just the first. An emulated boot is too slow for a trial. */
static void explain_microvm(struct checks *levels, const char *state, const struct error *native)
{
	AUTO_RUNNER struct host_runner runner;
	struct guest_kernel kernel = { 0 };
	struct error emulated, other;

	if (runner_find(LEVEL_MICROVM, true, state, &runner, &emulated) == 0) {
		add_refusal(levels, LEVEL_MICROVM, CHECK_LIMITED,
		            "only with --emulate: ", native->text);
		return;
	}
	if (guest_kernel_find(state, &kernel, &other) < 0 && strcmp(other.text, emulated.text) != 0)
		error_append(&emulated, ". Also, %s", other.text);
	if (strncmp(native->text, emulated.text, strlen(native->text)) != 0)
		error_append(&emulated, ". Also, %s", native->text);
	guest_kernel_done(&kernel);
	add_refusal(levels, LEVEL_MICROVM, CHECK_UNAVAILABLE, "", emulated.text);
}

static void try_own_kernel(struct checks *levels, enum level level,
                           const struct host_runner *runner)
{
	AUTO_FREE char *kernel = shell_word(runner->kernel ?: "");
	AUTO_FREE char *variables = xformat(GUEST_KERNEL_VARIABLE "=%s", kernel);
	AUTO_FREE char *flags = xformat("--isolation %s --memory 256M", level_name(level));
	AUTO_FREE char *detail =
		xformat("a kernel of its own, run by %s (%s)", runner->title, runner->program);

	check_by_trial(levels, level_name(level), (struct trial){ flags, .variables = variables },
	               detail);
}

static void check_own_kernel(struct checks *levels, enum level level, const char *state,
                             bool has_process)
{
	AUTO_RUNNER struct host_runner runner = { 0 };
	struct error err;

	if (!has_process)
		checks_add(levels, level_name(level), CHECK_UNAVAILABLE, NULL,
		           "it needs the process level");
	else if (runner_find(level, false, state, &runner, &err) == 0)
		try_own_kernel(levels, level, &runner);
	else if (level == LEVEL_MICROVM)
		explain_microvm(levels, state, &err);
	else
		add_refusal(levels, level, CHECK_UNAVAILABLE, "", err.text);
}

/* Where the state folder is or would be made. On the heap. */
static char *nearest_existing(const char *path)
{
	char *at = xstrdup(path);

	while (access(at, F_OK) < 0 && errno == ENOENT && strcmp(at, "/") != 0)
		free(TAKE(at, path_parent(at)));
	return at;
}

/* Makes a stand-in for the state folder on the same file system; the caller removes it. */
static int make_stand_in(const char *state, char **out, struct error *err)
{
	AUTO_FREE char *parent = nearest_existing(state), *format = path_resolve(state, "format");
	AUTO_FREE char *stand_in = path_resolve(parent, ".hutch-doctor-XXXXXX");
	struct stat st;

	if (stat(state, &st) == 0 && st.st_uid != geteuid())
		return error_set(err, -EPERM, "%s is another user's", state);
	if (!mkdtemp(stand_in))
		return error_errno(err, "cannot write in %s", parent);
	*out = TAKE_PTR(stand_in);

	/* One that is in use has a format too, which is read without changing anything. */
	bool in_use = access(format, F_OK) == 0;
	AUTO_CLOSE int fd = state_open_part(in_use ? state : *out, ".", !in_use, err);
	return MIN(fd, 0);
}

static void check_overlay(struct checks *checks, const char *stand_in)
{
	AUTO_FREE char *project = path_resolve(stand_in, "project");
	AUTO_FREE char *state = path_resolve(stand_in, "state");

	path_make_folders(project, 0700);
	check_by_trial(checks, "overlay", (struct trial){ "--review", project, state },
	               "--review can keep its changes in the state folder");
}

static void check_state_and_overlay(struct checks *checks, const char *state, bool has_process)
{
	AUTO_FREE char *stand_in = NULL;
	struct error err;
	bool usable = make_stand_in(state, &stand_in, &err) == 0;

	if (usable)
		checks_add(checks, "state_folder", CHECK_AVAILABLE, NULL, "%s%s", state,
		           access(state, F_OK) == 0 ? "" : ", once something needs it");
	else
		checks_add(checks, "state_folder", CHECK_UNAVAILABLE,
		           "set HUTCH_HOME to a local folder of your own; a plain `run` needs none",
		           "%s", err.text);
	if (usable && has_process)
		check_overlay(checks, stand_in);
	else
		checks_add(checks, "overlay", CHECK_UNAVAILABLE, NULL, "it needs %s",
		           has_process ? "the state folder" : "the process level");
	if (stand_in)
		tree_remove(AT_FDCWD, stand_in);
}

void doctor_check_runs(const struct invocation *invocation, struct checks *levels,
                       struct checks *protections)
{
	bool has_process = check_process_level(levels, protections);

	check_landlock_level(levels);
	check_own_kernel(levels, LEVEL_GVISOR, invocation->state, has_process);
	check_own_kernel(levels, LEVEL_MICROVM, invocation->state, has_process);
	checks_add(levels, "kubernetes", CHECK_NOT_NEEDED, NULL,
	           "it needs nothing of this host; `hutch serve` tries the cluster as it starts");

	/* The rules are loaded at the start. Nothing connects, so nothing is looked up or sent. */
	if (has_process)
		check_by_trial(
			protections, "network_capture", (struct trial){ "--allow doctor.invalid" },
			"nftables turns connections to the gateway, for --allow and --secret");
	else
		checks_add(protections, "network_capture", CHECK_UNAVAILABLE, NULL,
		           "it needs the process level");
	check_state_and_overlay(protections, invocation->state, has_process);
}
