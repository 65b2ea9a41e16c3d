#include "layers/importer.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/child.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "base/socket.h"

int importer_run(const char *state_path, const char *name, const char *source, struct error *err)
{
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	if (r < 0)
		return r;

	AUTO_FREE char *program = path_resolve(libexec, "hutch-importer");
	AUTO_FREE char *reference = xformat("docker://%s", source);
	char *const argv[] = { program,   "--state", (char *)state_path, "--", (char *)name,
		               reference, NULL };
	r = program_run(argv, false);
	if (r < 0)
		return error_sys(err, r, "cannot start %s", program);
	if (r != 0)
		return error_set(err, -EIO, "the template '%s' was not imported", name);
	return 0;
}

static pid_t start_fetch(const struct template_store *store, const struct client_import *import,
                         int answer_fd, struct error *err)
{
	AUTO_FREE char *state = path_parent(store->path);
	AUTO_JSON json_t *order =
		json_pack("{s:s, s:s*, s:s*, s:O*, s:s*, s:I}", "state", state, "owner",
	                  store->owner, "reference", import->reference, "network", import->network,
	                  "login", import->login, "most_bytes", (json_int_t)import->most_bytes);
	AUTO_BUF struct buf text = { 0 };

	json_add(&text, order);
	AUTO_CLOSE int order_fd = memory_file_new(buf_span(&text));
	if (order_fd < 0)
		return error_sys(err, order_fd, "cannot write to the importer");

	const int fds[] = { order_fd, answer_fd, STDERR_FILENO, import->upload_fd };
	return child_start("hutch-importer", fds, ARRAY_LEN(fds) - (import->reference != NULL),
	                   err);
}

int importer_fetch(const struct template_store *store, const struct client_import *import,
                   struct template_handle *out, struct error *err)
{
	AUTO_CLOSE int ours = -1, theirs = -1;
	AUTO_FDS struct fds lock = { 0 };
	struct importer_answer answer;
	int r = socket_pair(SOCK_SEQPACKET, &ours, &theirs), status = 0;

	if (r < 0)
		return error_sys(err, r, "cannot create a socket");

	pid_t pid = start_fetch(store, import, theirs, err);
	if (pid < 0)
		return pid;
	fd_close(&theirs);
	ssize_t len = socket_receive(ours, &answer, sizeof(answer), &lock, NULL, 0);
	TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
	if (len != sizeof(answer) || status != 0)
		return error_set(err, -EIO, "the importer ended with %d",
		                 program_exit_code(status));
	if (answer.err.code < 0)
		return error_set(err, answer.err.code, "%s", answer.err.text);
	return template_open_record(store, answer.record_id, out, err);
}
