builtin_interfaces/Time stamp
float32 max_velocity
string sender
