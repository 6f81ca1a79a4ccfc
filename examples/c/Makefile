OCTAVO = octavo
BUNDLE = build/digits

build/classify: classify.c $(BUNDLE)/model.h
	$(MAKE) -C $(BUNDLE) THREADS=0 libmodel.a weights.o
	$(CC) -O2 -Wall -Wextra -I$(BUNDLE) -o $@ classify.c $(BUNDLE)/weights.o $(BUNDLE)/libmodel.a

# The only step that needs Python.
$(BUNDLE)/model.h: config.yaml
	$(OCTAVO) config.yaml
