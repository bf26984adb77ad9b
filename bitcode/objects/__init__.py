"""Object files and programs: ELF, PE, COFF and Mach-O, each read into one model."""
