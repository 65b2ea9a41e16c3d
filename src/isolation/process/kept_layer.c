/* Turns what a build's step has written into a layer. */
#include <stdio.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/tree.h"
#include "isolation/process/kept.h"
#include "isolation/process/process.h"

struct keeping {
	int draft_fd;
	const char *upper;
	const struct strv *own_paths;
};

/* A fixture that the step changed was copied up. Links on the way to it are the step's. */
static int remove_fixture(int upper_fd, const char *path)
{
	const char *name = path_name(path);
	AUTO_CLOSE int parent_fd =
		path_open_folder(upper_fd, (struct span){ path, (size_t)(name - path) }, NULL);
	int r = parent_fd < 0 ? parent_fd : tree_remove(parent_fd, name);

	return r == -ENOENT || r == -ELOOP || r == -ENOTDIR ? 0 : r;
}

static int keep(void *context, struct error *err)
{
	const struct keeping *keeping = context;
	AUTO_CLOSE int upper_fd =
		path_open_folder(keeping->draft_fd, span_of(keeping->upper), NULL);
	int r = MIN(upper_fd, 0);

	for (size_t i = 0; r == 0 && i < keeping->own_paths->count; i++)
		r = remove_fixture(upper_fd, keeping->own_paths->items[i]);
	if (r == 0 &&
	    renameat(keeping->draft_fd, keeping->upper, keeping->draft_fd, LAYER_TREE) < 0)
		r = last_errno();
	return r < 0 ? error_sys(err, r, "cannot keep what the step wrote") : 0;
}

int process_keep_layer(struct isolation *isolation, const char *id, const struct layer_draft *draft,
                       struct error *err)
{
	struct kept *kept = CONTAINER_OF(isolation, struct kept, base);
	struct kept_template *only = CONTAINER_OF(kept->templates.next, struct kept_template, link);
	AUTO_FREE char *upper = xformat("%s/upper", id);
	struct keeping keeping = { draft->fd, upper, &only->furnished.image.own_paths };

	return template_store_run_inside(draft->store, keep, &keeping, err);
}
