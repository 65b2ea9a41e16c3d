#include "layers/importer.h"

#include <sys/wait.h>

#include "base/alloc.h"
#include "base/path.h"
#include "base/program.h"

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
