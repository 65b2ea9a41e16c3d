#include "base/strv.h"

#include "base/alloc.h"

void strv_done(struct strv *list)
{
	for (size_t i = 0; i < list->count; i++)
		free(list->items[i]);
	free(list->items);
	*list = (struct strv){ 0 };
}

void strv_wipe(struct strv *list)
{
	for (size_t i = 0; i < list->count; i++)
		explicit_bzero(list->items[i], strlen(list->items[i]));
	strv_done(list);
}

void strv_push(struct strv *list, char *text)
{
	/* Doubles whenever the count is a power of two. */
	if ((list->count & (list->count - 1)) == 0)
		list->items = xresize(list->items, 2 * list->count + 2, sizeof(char *));
	list->items[list->count++] = text;
	list->items[list->count] = NULL;
}

void strv_add(struct strv *list, const char *text)
{
	strv_push(list, xstrdup(text));
}

bool strv_has(const struct strv *list, const char *text)
{
	for (size_t i = 0; i < list->count; i++)
		if (strcmp(list->items[i], text) == 0)
			return true;
	return false;
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void strv_sort(struct strv *list)
{
	if (list->count > 1)
		qsort(list->items, list->count, sizeof(char *), compare_texts);
}

static char **env_find(const struct strv *env, const char *name, size_t len)
{
	for (size_t i = 0; i < env->count; i++)
		if (strncmp(env->items[i], name, len) == 0 && env->items[i][len] == '=')
			return &env->items[i];
	return NULL;
}

void env_put(struct strv *env, const char *assignment)
{
	char **slot = env_find(env, assignment, strcspn(assignment, "="));
	char *copy = xstrdup(assignment);

	if (!slot) {
		strv_push(env, copy);
		return;
	}
	free(*slot);
	*slot = copy;
}

void env_set(struct strv *env, const char *name, const char *value)
{
	AUTO_FREE char *assignment = xformat("%s=%s", name, value);

	env_put(env, assignment);
}

void env_merge(struct strv *env, const struct strv *winners)
{
	for (size_t i = 0; i < winners->count; i++)
		env_put(env, winners->items[i]);
}

const char *env_get(const struct strv *env, const char *name)
{
	size_t len = strlen(name);
	char **slot = env_find(env, name, len);

	return slot ? *slot + len + 1 : NULL;
}
