#include "layers/unseen.h"

#include <stdio.h>

#include "base/alloc.h"
#include "base/path.h"
#include "layers/host.h"

static struct {
	const char *what;
	char path[PATH_MAX];
} file;

int unseen_check(const char *source, struct error *err)
{
	if (!file.what)
		return 0;
	AUTO_FREE char *real = path_make_real(file.path);
	AUTO_FREE char *parent = path_parent(file.path);
	/* A renewal may put the file itself where there is a link now. */
	AUTO_FREE char *real_parent = path_make_real(parent);

	if (path_within(real, source) || path_within(real_parent, source))
		return error_set(err, -EPERM, "a sandbox would see %s, %s; move it out of %s",
		                 file.what, file.path, source);
	return 0;
}

int unseen_set(const char *what, const char *path, struct error *err)
{
	AUTO_VIEW struct view view = { 0 };
	int r = host_template_add(&view, &(struct account){ "user", "/home/user" }, err);

	file.what = what;
	snprintf(file.path, sizeof(file.path), "%s", path);
	for (size_t i = 0; r == 0 && i < view.count; i++) {
		if (view.entries[i].kind != VIEW_BIND)
			continue;
		AUTO_FREE char *source = path_make_real(view.entries[i].source);
		r = unseen_check(source, err);
	}
	return r;
}
