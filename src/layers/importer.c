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

int template_open_or_import(struct template_store *store, const char *state_path, const char *name,
                            struct template_handle *out, struct error *err)
{
	int r = template_store_open(store, state_path, true, err);

	if (r < 0 || (r = template_open(store, name, out, err)) != -ENOENT)
		return r;
	if (!strpbrk(name, ":/")) {
		error_append(err, "; to download an image, give its tag, as in %s:latest", name);
		return r;
	}
	template_done(out);
	r = importer_run(state_path, name, name, err);
	return r < 0 ? r : template_open(store, name, out, err);
}
