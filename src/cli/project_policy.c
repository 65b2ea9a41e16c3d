/*
 * A record of trust is the file trusted/DIGEST-OF-FOLDER in the state folder:
 * {"version": 1, "folder": PATH, "sha256": DIGEST-OF-CONTENT}.
 */
#include "cli/project_policy.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/sha256.h"
#include "cli/profiles.h"
#include "policy/narrow.h"
#include "state/state.h"

#define RECORDS "trusted"
#define RECORD_FORMAT 1
#define RECORD_MAX (64 * KIB)

static int open_records(const struct policy_context *context, bool create, struct error *err)
{
	AUTO_FREE char *state = path_make_real(context->state);

	/* The project could then bring a record along. */
	if (path_within(state, context->cwd) || path_within(context->state, context->cwd))
		return error_set(err, -EPERM,
		                 "the state folder %s lies in this folder, so it cannot vouch for "
		                 "it; set HUTCH_HOME to one outside",
		                 context->state);
	return state_open_part(context->state, RECORDS, create, err);
}

/* A record that cannot be read, or that a later version wrote, is no trust. */
static bool is_trusted(const struct project_policy *project, const struct policy_context *context)
{
	struct error err;
	AUTO_CLOSE int records_fd = open_records(context, false, &err);
	AUTO_BUF struct buf text = { 0 };
	AUTO_JSON json_t *record = NULL;

	return records_fd >= 0 &&
	       file_read(records_fd, sha256_of(span_of(context->cwd)).text, &text, RECORD_MAX) ==
	               0 &&
	       json_parse_object(buf_span(&text), 0, &record, &err) == 0 &&
	       json_integer_value(json_object_get(record, "version")) == RECORD_FORMAT &&
	       span_is(json_span(json_object_get(record, "sha256")),
	               sha256_of(buf_span(&project->text)).text);
}

int project_policy_read(struct project_policy *out, const struct policy_context *context,
                        struct error *err)
{
	struct stat st = { 0 };

	*out = (struct project_policy){ 0 };
	/* A folder that we may not enter is not shown either. */
	if (lstat(PROJECT_POLICY, &st) < 0 && (errno == ENOENT || errno == EACCES))
		return 0;
	out->exists = true;
	/* An error would quote whatever file of the host a link led to. */
	if (!S_ISREG(st.st_mode))
		return error_set(err, -EINVAL,
		                 PROJECT_POLICY " must be a regular file, not a link");

	AUTO_CLOSE int fd =
		fd_open(AT_FDCWD, PROJECT_POLICY, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	int r = fd < 0 ? fd : fd_read_all(fd, &out->text, POLICY_FILE_MAX);
	if (r == -EFBIG)
		return error_set(err, r, PROJECT_POLICY " is larger than 1M");
	if (r < 0)
		return error_sys(err, r, "cannot read " PROJECT_POLICY);
	out->trusted = is_trusted(out, context);
	return document_parse(&out->document, PROJECT_POLICY, buf_span(&out->text), err);
}

void project_policy_done(struct project_policy *project)
{
	buf_done(&project->text);
	document_done(&project->document);
}

static char *quote_keys(const struct strv *keys)
{
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < keys->count; i++)
		buf_format(&text, "%s\"%s\"", i ? ", " : "", keys->items[i]);
	return span_dup(buf_span(&text));
}

int project_policy_narrow(const struct project_policy *project, struct policy *policy,
                          struct error *err)
{
	CLEANUP(narrowing_done) struct narrowing done = { 0 };
	int r = policy_narrow(policy, &project->document, &done, err);
	AUTO_FREE char *withheld = quote_keys(&done.withheld);
	AUTO_FREE char *overruled = quote_keys(&done.overruled);

	if (r == 0 && *withheld)
		log_line(PROJECT_POLICY
		         " is not trusted, so what it would grant is not applied (%s); read it, "
		         "and run `hutch policy trust`",
		         withheld);
	if (r == 0 && *overruled)
		log_line(PROJECT_POLICY " narrows what you asked for, by %s; --no-project-policy "
		                        "ignores the file",
		         overruled);
	return r;
}

int project_policy_trust(const struct project_policy *project, const struct policy_context *context,
                         struct error *err)
{
	AUTO_CLOSE int records_fd = open_records(context, true, err);
	AUTO_JSON json_t *record = json_pack("{s:i, s:o, s:s}", "version", RECORD_FORMAT, "folder",
	                                     json_text(span_of(context->cwd)), "sha256",
	                                     sha256_of(buf_span(&project->text)).text);
	AUTO_BUF struct buf text = { 0 };

	if (records_fd < 0)
		return records_fd;
	json_add(&text, record);
	buf_add_u8(&text, '\n');

	int r = file_replace(records_fd, sha256_of(span_of(context->cwd)).text, buf_span(&text));
	return r < 0 ? error_sys(err, r, "cannot write to the state folder %s", context->state) : 0;
}

int project_policy_untrust(const struct policy_context *context, struct error *err)
{
	AUTO_CLOSE int records_fd = open_records(context, false, err);

	if (records_fd < 0)
		return records_fd == -ENOENT ? 0 : records_fd;
	if (unlinkat(records_fd, sha256_of(span_of(context->cwd)).text, 0) == 0)
		return 1;
	return errno == ENOENT
	               ? 0
	               : error_errno(err, "cannot write to the state folder %s", context->state);
}
