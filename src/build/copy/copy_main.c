/*
 * hutch-copy: COPY and WORKDIR, inside a build's sandbox. It is static, as the image may be empty.
 *
 *   hutch-copy pack SOURCE...           to stdout
 *   hutch-copy pack-upload TOP SOURCE   the same, from an upload in the folder TOP
 *   hutch-copy unpack DEST OWNER MODE   from stdin
 *   hutch-copy folder PATH OWNER MODE
 *
 * An empty OWNER or MODE keeps what was packed. An OWNER of ":" changes no owners at all.
 */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "build/copy/pack.h"
#include "build/copy/unpack.h"

static int put_out(void *owner, struct span bytes, bool is_time, struct error *err)
{
	if (bytes.len > 0 && fwrite(bytes.data, bytes.len, 1, stdout) != 1)
		return error_errno(err, "cannot send the files");
	return 0;
}

static int pack_stage(const char *upload, char **sources, size_t count, struct error *err)
{
	AUTO_CLOSE int root_fd = fd_open(AT_FDCWD, upload ?: "/", O_PATH | O_DIRECTORY, 0);
	const struct pack_origin origin = { root_fd, &(struct strv){ 0 }, !upload, upload != NULL };
	int r = pack(&origin, &(struct strv){ sources, count }, &(struct pack_sink){ put_out },
	             err);

	return r == 0 && fflush(stdout) != 0 ? error_errno(err, "cannot send the files") : r;
}

static int write_files(char **argv, struct error *err)
{
	const char *owner = argv[3], *mode = argv[4];
	struct unpack_options options = { argv[2],
		                          .mode = mode[0] ? (int)strtol(mode, NULL, 8) : -1 };
	int r = 0;

	umask(0);
	if (strcmp(owner, ":") == 0)
		options.owner = OWNER_UNCHANGED;
	else if (owner[0] && (r = unpack_set_owner(&options, owner, err)) < 0)
		return r;
	return strcmp(argv[1], "folder") == 0 ? unpack_folder(&options, options.dest, err)
	                                      : unpack(&options, stdin, err);
}

int main(int argc, char **argv)
{
	struct error err;
	int r;

	if (argc > 2 && strcmp(argv[1], "pack") == 0)
		r = pack_stage(NULL, argv + 2, (size_t)argc - 2, &err);
	else if (argc == 4 && strcmp(argv[1], "pack-upload") == 0)
		r = pack_stage(argv[2], argv + 3, 1, &err);
	else if (argc == 5 && (strcmp(argv[1], "unpack") == 0 || strcmp(argv[1], "folder") == 0))
		r = write_files(argv, &err);
	else
		r = error_set(&err, -EINVAL, "only `hutch template build` runs this program");
	if (r < 0)
		fputs(err.text, stderr);
	return r < 0;
}
