shoal_part(base fmt::fmt Threads::Threads)
