/* `hutch doctor`: what this host lets hutch do, and the cure for what it does not. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/doctor_checks.h"
#include "confine/apparmor.h"

#define JSON_FORMAT 1
#define EXIT_ONLY_WEAKER 1
#define EXIT_NO_LEVEL 2

static const char help[] =
	"Usage: hutch doctor [--json | --apparmor-profile]\n\n"
	"Tries each isolation level and protection as this user, and gives the cure for those "
	"that\n"
	"fail. Exits with 0 if `hutch run` works, 1 if only --isolation landlock does, else 2.\n\n"
	"  --json                      The same as JSON\n"
	"  --apparmor-profile          Only print the profile that Ubuntu 24.04 and later need\n";

static const struct {
	const char *for_people, *in_json;
} status_names[] = {
	[CHECK_AVAILABLE] = { "yes", "available" },
	[CHECK_LIMITED] = { "partly", "limited" },
	[CHECK_UNAVAILABLE] = { "NO", "unavailable" },
	[CHECK_NOT_NEEDED] = { "-", "not_needed" },
};

/* Lines are not wrapped, so that a command in one can be copied. Paths may hold any byte. */
static void add_row(struct buf *out, const char *name, const char *status, const char *text)
{
	buf_format(out, "  %-16s %-7s ", name, status);
	text_add_escaped(out, span_of(text));
	buf_add_u8(out, '\n');
}

/* A cure that neighbours share is given once, after the last of them. */
static void add_table(struct buf *out, const char *title, const struct checks *checks)
{
	buf_format(out, "%s\n", title);
	for (size_t i = 0; i < checks->count; i++) {
		const struct check *check = &checks->items[i];
		const char *next_cure = i + 1 < checks->count ? check[1].cure : NULL;

		add_row(out, check->name, status_names[check->status].for_people, check->detail);
		for (size_t k = 0; k < check->unenforced.count; k++)
			add_row(out, "", k == 0 ? "but:" : "", check->unenforced.items[k]);
		if (check->cure && !(next_cure && strcmp(check->cure, next_cure) == 0))
			add_row(out, "", "cure:", check->cure);
	}
	buf_add_u8(out, '\n');
}

static json_t *check_to_json(const struct check *check)
{
	json_t *unenforced = json_array();

	for (size_t i = 0; i < check->unenforced.count; i++)
		json_array_append_new(unenforced, json_string(check->unenforced.items[i]));
	return json_pack("{s:s, s:o, s:o, s:o}", "status", status_names[check->status].in_json,
	                 "detail", json_text(span_of(check->detail)), "cure",
	                 check->cure ? json_text(span_of(check->cure)) : json_null(), "unenforced",
	                 unenforced);
}

static json_t *checks_to_json(const struct checks *checks)
{
	json_t *by_name = json_object();

	for (size_t i = 0; i < checks->count; i++)
		json_object_set_new(by_name, checks->items[i].name,
		                    check_to_json(&checks->items[i]));
	return by_name;
}

static int exit_code_for(const struct checks *levels)
{
	if (checks_find(levels, "process")->status == CHECK_AVAILABLE)
		return 0;
	return checks_find(levels, "landlock")->status == CHECK_UNAVAILABLE ? EXIT_NO_LEVEL
	                                                                    : EXIT_ONLY_WEAKER;
}

/* Returns the exit code. */
static int examine(bool as_json, struct buf *out, struct error *err)
{
	static const char *const conclusions[] = {
		"`hutch run` works here.",
		[EXIT_ONLY_WEAKER] = "Only the weaker `hutch run --isolation landlock` works here.",
		[EXIT_NO_LEVEL] = "No isolation level works here, so hutch will run nothing.",
	};
	static const struct own_option no_options[] = { { 0 } };
	AUTO_CHECKS struct checks levels = { 0 }, protections = { 0 };
	AUTO_INVOCATION struct invocation invocation;
	sigset_t endings, before;
	int r = invocation_parse(&invocation, &(struct syntax){ .options = no_options },
	                         (char *[]){ NULL }, err);

	if (r < 0)
		return r;
	/* These take effect once the trials' cgroup and folder have been removed. */
	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigaddset(&endings, SIGHUP);
	sigprocmask(SIG_BLOCK, &endings, &before);
	doctor_check_host(&invocation, &protections);
	doctor_check_runs(&invocation, &levels, &protections);
	sigprocmask(SIG_SETMASK, &before, NULL);

	int code = exit_code_for(&levels);
	if (as_json) {
		AUTO_JSON json_t *all =
			json_pack("{s:i, s:s, s:o, s:o}", "format", JSON_FORMAT, "hutch",
		                  HUTCH_VERSION, "levels", checks_to_json(&levels), "protections",
		                  checks_to_json(&protections));

		json_add_ascii(out, all);
		buf_add_u8(out, '\n');
	} else {
		add_table(out, "Levels", &levels);
		add_table(out, "Protections", &protections);
		buf_format(out, "%s\n", conclusions[code]);
	}
	return code;
}

static int answer(char **args, struct buf *out, struct error *err)
{
	const char *flag = args[0] && !args[1] ? args[0] : "";

	if (!args[0] || strcmp(flag, "--json") == 0)
		return examine(args[0] != NULL, out, err);
	if (strcmp(flag, "--apparmor-profile") == 0)
		return apparmor_add_profile(out, err);
	if (strcmp(flag, "--help") != 0 && strcmp(flag, "-h") != 0)
		return error_set(err, -EINVAL,
		                 "`hutch doctor` takes nothing, --json or --apparmor-profile");
	buf_add(out, span_of(help));
	return 0;
}

int doctor_main(char **args)
{
	AUTO_BUF struct buf out = { 0 };
	struct error err;
	int code = answer(args, &out, &err);
	int r = code < 0 ? code : fd_write_all(STDOUT_FILENO, buf_span(&out));

	if (r < 0 && code >= 0)
		error_format(&err, r, true, "cannot write the findings");
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : code;
}
